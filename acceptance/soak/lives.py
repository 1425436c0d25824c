"""Runs the broker under the traffic, from a start to a kill, again and again."""

import contextlib
import signal
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterator

from harness import PATIENCE, Broker, Web, stowlog

from .levels import Sample, metrics, sample
from .traffic import Client, Traffic

SAMPLE_SECONDS = 1.0
COUNTERS = ("stowlog_appended_bytes_total", "stowlog_compacted_bytes_total", "stowlog_checkpoints_total")


class Soak:
    """`broker` is running when this is made, and between its calls."""

    def __init__(self, broker: Broker) -> None:
        self.broker, self.traffic = broker, Traffic()
        self.faults: list[str] = []
        self.totals: Counter[str] = Counter()
        self.traffic.prepare(broker.port)

    @contextlib.contextmanager
    def clients(self, draining: bool) -> Iterator[None]:
        ended = threading.Event()

        def run(client: Client) -> None:
            try:
                client(self.broker.port)
            except Exception as error:
                # A drained consumer waits in vain, and a client may be cut off once the end has come.
                if not (isinstance(error, OSError) and (draining or ended.is_set())):
                    path = " > ".join(frame.name for frame in traceback.extract_tb(error.__traceback__)[1:])
                    self.faults.append(f"{error!r} in {path}")

        threads = [threading.Thread(target=run, args=[c], daemon=True) for c in self.traffic.clients(draining)]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            ended.set()
            self.broker.stop(signal.SIGKILL)
            for thread in threads:
                thread.join(PATIENCE)
            self.faults += [line for line in self.broker.log().splitlines() if "ERROR" in line or "panicked" in line]

    def live(self, seconds: float) -> list[Sample]:
        """Runs the traffic, kills the broker in the midst of it, and starts it again. A fault cuts that short."""
        samples: list[Sample] = []
        scraped: dict[str, float] = {}
        end = time.monotonic() + seconds
        with self.clients(draining=False):
            while not self.faults and end - time.monotonic() > SAMPLE_SECONDS:
                time.sleep(SAMPLE_SECONDS)
                scraped = metrics(self.broker)
                Web(self.broker).get("/api/report").json()
                waits, self.traffic.confirm_seconds = self.traffic.confirm_seconds, []
                samples.append(sample(self.broker, scraped, waits))
            time.sleep(0 if self.faults else max(0, end - time.monotonic()))
        self.totals.update({name: int(scraped.get(name, 0)) for name in COUNTERS}, kills=1)
        for account in self.traffic.accounts.values():
            account.crashed()
        self.broker.port = 0
        self.broker.start()
        return samples

    def is_empty(self) -> bool:
        destinations = Web(self.broker).get("/api/report").json()["destinations"]
        return not any(found["messages"] or found["delayed"] for found in destinations)

    def audit(self) -> None:
        """Drains and stops the broker. Every account must then balance, and the store must be sound."""
        deadline = time.monotonic() + PATIENCE
        with self.clients(draining=True):
            while not self.faults and not self.is_empty():
                time.sleep(SAMPLE_SECONDS / 4)
                if time.monotonic() > deadline:
                    self.faults.append(f"messages remain after draining for {PATIENCE} s")
            # A report is not of one instant, so it can miss a message on its way between two queues.
            time.sleep(SAMPLE_SECONDS)
        if not self.faults:
            self.faults += [fault for account in self.traffic.accounts.values() for fault in account.faults()]
        stowlog("verify", self.broker.data)
