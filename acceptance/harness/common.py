"""Names, clocks and waiting."""

import os
import time
import uuid
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

os.environ.setdefault("STOMP_SKIP_HOSTNAME_SCAN", "1")

PATIENCE = float(os.environ.get("PATIENCE", 30))  # seconds allowed for something that must happen
QUIET = 0.3  # seconds spent watching for something that must not
DLQ = "/queue/ActiveMQ.DLQ"

T = TypeVar("T")


def unique() -> str:
    return "n" + uuid.uuid4().hex[:12]


def now_ms() -> int:
    return int(time.time() * 1000)


def sleep_past(epoch_ms: int) -> None:
    time.sleep(max(0, epoch_ms + 50 - now_ms()) / 1000)


def numbers(*bounds: int) -> list[str]:
    return [str(n) for n in range(*bounds)]


def texts(messages: Iterable[Any]) -> list[str]:
    return [message.text for message in messages]


def eventually(attempt: Callable[[], T | None], *tolerated: type[Exception]) -> T:
    """The first true result of `attempt`, which may raise the tolerated errors until then."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            if result := attempt():
                return result
            assert time.monotonic() < deadline, f"still not so after {PATIENCE} s"
        except tolerated:
            if time.monotonic() >= deadline:
                raise
        time.sleep(0.01)
