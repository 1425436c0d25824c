"""The ledger of one queue or subscription. It forgets what is settled, so a run can be of any length."""

import threading
import time
from collections.abc import Iterable

from kernel.ledger import body


class Account:
    """A message is `possible` from its send to its confirmed acknowledgement, and `owed` while it is surely stored."""

    def __init__(self, name: str, persistent: bool = True) -> None:
        self.name, self.persistent = name, persistent
        self.lock = threading.Lock()
        self.possible: set[int] = set()
        self.owed: set[int] = set()
        self.seen: set[int] = set()
        self.settled = 0

    def sending(self, numbers: Iterable[int]) -> None:
        with self.lock:
            self.possible.update(numbers)

    def sent(self, numbers: Iterable[int]) -> None:
        """A consumer may have got ahead of the receipt."""
        with self.lock:
            self.owed.update(self.possible.intersection(numbers) - self.seen)

    def acknowledging(self, headers: dict[str, str], content: bytes) -> int:
        """Checks a delivery. From here on, a crash may or may not leave the message in the store."""
        number = int(headers["number"])
        with self.lock:
            checks = {
                "came back after its acknowledgement, or was never sent here": number not in self.possible,
                "came again without a flag": number in self.seen and headers.get("redelivered") != "true",
                "is damaged": content != body(number),
                "came early": time.time() * 1000 < int(headers.get("due", 0)),
            }
            faults = [fault for fault, found in checks.items() if found]
            assert not faults, f"{self.name}: {number} {' and '.join(faults)}"
            self.seen.add(number)
            self.owed.discard(number)
        return number

    def acknowledged(self, numbers: list[int]) -> None:
        with self.lock:
            self.possible.difference_update(numbers)
            self.seen.difference_update(numbers)
            self.settled += len(numbers)

    def crashed(self) -> None:
        if not self.persistent:
            self.possible, self.owed, self.seen = set(), set(), set()

    def faults(self) -> list[str]:
        """What is wrong, once the broker has been drained."""
        if self.owed:
            return [f"{self.name}: {len(self.owed)} lost, such as {min(self.owed)}"]
        return [] if self.settled else [f"{self.name}: had no traffic"]
