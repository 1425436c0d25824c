"""Durable queues and topics in a directory, with no server.

    import stowlog

    with stowlog.open("data") as store:
        jobs = store.queue("jobs")
        jobs.send(b"resize photo 7")          # on the disk when it returns
        with jobs.receive(timeout=1) as job:  # acknowledged at the end, rejected on an exception
            print(job.body)

Times are in seconds. Every object may be shared between threads, but for a transaction.
"""

from .destinations import Destination, Policy, Queue, SendOptions, Source, Stats, Subscription, Topic
from .errors import (
    ClosedError,
    DamagedError,
    DiskError,
    DiskFullError,
    Empty,
    Error,
    ForkError,
    GoneError,
    InvalidError,
    LimitReachedError,
    LockedError,
    OutcomeUnknownError,
    StoppedError,
)
from .messages import Batch, DeadLetter, Delivery, Message
from .store import Server, Store, Transaction, in_memory, open

__all__ = [
    "Batch",
    "ClosedError",
    "DamagedError",
    "DeadLetter",
    "Delivery",
    "Destination",
    "DiskError",
    "DiskFullError",
    "Empty",
    "Error",
    "ForkError",
    "GoneError",
    "InvalidError",
    "LimitReachedError",
    "LockedError",
    "Message",
    "OutcomeUnknownError",
    "Policy",
    "Queue",
    "SendOptions",
    "Server",
    "Source",
    "Stats",
    "StoppedError",
    "Store",
    "Subscription",
    "Topic",
    "Transaction",
    "in_memory",
    "open",
]
