"""Judges the comparisons against their targets."""

from collections.abc import Iterator

from . import embedded, networked
from .results import Results

# What stowlog's rate is divided by, that rate, and the least ratio that meets the target.
Bar = tuple[str, float | None, float]

ACTIVEMQ_FACTORS = {"send-1x1": 2, "send-64x1": 8, "send-4x256": 25, "drain": 20}
REDIS_FACTORS = {"send-64x1": 1, "send-4x256": 2}
MAX_WRITTEN_PER_BODY_BYTE = 1.1


def raw_limit(results: Results, figure: str, size: int = 1) -> float | None:
    """The higher of fio's figure and stowlog's own, in messages of `size` bytes."""
    medians = [results.median("store", "disk", system, figure) for system in ("stowlog", "fio")]
    return max((median / size for median in medians if median), default=None)


def store_bars(results: Results, row: str) -> Iterator[Bar]:
    rates = {system: results.median("store", row, system) for system in embedded.SYSTEMS[1:]}
    leader = max(rates, key=lambda system: rates[system] or 0)
    best, rate, size = f"the best peer, {leader}", rates[leader], embedded.ROWS[row].size
    if row == "blocking-1":
        yield "the disk's synced writes", raw_limit(results, "syncs"), 0.9
        yield "kahadb", rates["kahadb"], 2
    elif row.startswith("drain"):
        yield "the disk's read bandwidth", raw_limit(results, "read", size), 0.8
    elif row.startswith("pipelined"):
        bandwidth = raw_limit(results, "write", size)
        disk_is_the_limit = bool(rate and bandwidth and 0.9 * bandwidth < 2 * rate)
        if disk_is_the_limit:
            yield "the disk's durable bandwidth", bandwidth, 0.9
        yield best, rate, 1 if disk_is_the_limit else 2
    else:
        yield best, rate, 2
        if row == "both":
            yield "kahadb", rates["kahadb"], 10


def broker_bars(results: Results, row: str) -> Iterator[Bar]:
    factors = {"activemq": ACTIVEMQ_FACTORS.get(row), "redis": REDIS_FACTORS.get(row)}
    for peer, factor in (factors | dict.fromkeys(networked.LATENCY_PEERS, 2)).items():
        if factor:
            yield peer, results.median("broker", row, peer), factor
