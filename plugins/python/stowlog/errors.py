"""The exceptions. A write that raises has changed nothing, unless it raises `OutcomeUnknownError`."""


class Error(Exception):
    """The base of all of stowlog's exceptions."""


class Empty(Error, TimeoutError):
    """No message came within the time-out."""


class InvalidError(Error, ValueError):
    """An argument makes no sense, or is over its limit."""


class LockedError(Error):
    """Another process, or another `Store` in this one, has the directory open."""


class DiskFullError(Error):
    """There is no room. Receiving and purging still work, and sending works again once there is."""


class LimitReachedError(Error):
    """The destination's policy allows no more messages."""


class GoneError(Error):
    """The destination or subscription has been deleted, or a message that a transaction acknowledges removed."""


class DamagedError(Error):
    """Stored bytes are not what was written. From a receive it concerns one message: receive again for the next."""


class DiskError(Error, OSError):
    """The operating system refused something. The store carries on."""


class StoppedError(Error):
    """The store has stopped after a failure of the disk, and must be opened again."""


class OutcomeUnknownError(StoppedError):
    """The store stopped while this write was pending. It may or may not be there after opening again."""


class ClosedError(Error):
    """The store has been closed."""


class ForkError(Error):
    """The store was opened by the process that this one was forked from."""
