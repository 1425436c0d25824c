"""Awaits the store's operations on an event loop, with no thread between them."""

from __future__ import annotations

import asyncio
import itertools
import weakref
from typing import TypeVar

from . import _native

T = TypeVar("T")


class Waiters:
    """The tasks of one loop that are waiting for a store, by their tokens."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.notifier = _native.Notifier()
        self.futures: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.notifier.fileno(), self.wake)

    def wake(self) -> None:
        for token in self.notifier.take():
            if (future := self.futures.get(token)) and not future.done():
                future.set_result(None)


WAITERS: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Waiters] = weakref.WeakKeyDictionary()
TOKENS = itertools.count()


async def finish(pending: _native.Pending[T]) -> T:
    """The result is taken by the task itself, so that cancelling the task cannot lose a message."""
    loop, token = asyncio.get_running_loop(), next(TOKENS)
    waiters = WAITERS.get(loop) or WAITERS.setdefault(loop, Waiters(loop))
    try:
        while (outcome := pending.poll(waiters.notifier, token)) is None:
            waiters.futures[token] = future = loop.create_future()
            await future
        return outcome[0]
    except asyncio.CancelledError:
        pending.abandon()
        raise
    finally:
        waiters.futures.pop(token, None)
