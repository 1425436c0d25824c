"""Samples what the broker uses, and judges whether it has levelled off."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness import Broker, Web

MIB = 1 << 20
Sample = dict[str, list[float]]


def percentile_99(values: Sequence[float]) -> float:
    return sorted(values)[len(values) * 99 // 100]


@dataclass
class Gauge:
    """It has levelled off if its last summary is at most `ratio` times each earlier one, plus `slack`."""

    title: str
    series: str
    summary: Callable[[Sequence[float]], float]
    ratio: float
    slack: float


GAUGES = [
    Gauge("resident memory, peak MiB", "memory", max, 1.1, 4),
    Gauge("disk, peak MiB", "disk", max, 1.1, 64),
    Gauge("index, peak MiB", "index", max, 1.1, 0.5),
    Gauge("file descriptors, peak", "descriptors", max, 1.1, 8),
    Gauge("destinations, peak", "destinations", max, 1, 3),
    Gauge("receipt, median ms", "receipt", statistics.median, 2, 1),
    Gauge("receipt, 99th percentile ms", "receipt", percentile_99, 3, 20),
]


def metrics(broker: Broker) -> dict[str, float]:
    """Scrapes the broker. Only the metrics without labels are of use here."""
    families = text_string_to_metric_families(Web(broker).get("/metrics").body.decode())  # type: ignore[no-untyped-call]
    return {sample.name: sample.value for family in families for sample in family.samples}


def disk_mib(directory: Path) -> float:
    """By the file system's count and not the broker's, so that a file which it has forgotten shows."""
    blocks = 0
    for file in directory.rglob("*"):
        try:
            blocks += file.stat().st_blocks
        except FileNotFoundError:
            continue
    return blocks * 512 / MIB


def sample(broker: Broker, scraped: dict[str, float], confirm_seconds: list[float]) -> Sample:
    return {
        "memory": [scraped["process_resident_memory_bytes"] / MIB],
        "disk": [disk_mib(broker.data)],
        "index": [disk_mib(broker.data / "index")],
        "descriptors": [len(list(Path(f"/proc/{broker.process.pid}/fd").iterdir()))],
        "destinations": [scraped["stowlog_destinations"]],
        "receipt": [seconds * 1000 for seconds in confirm_seconds],
    }


def judge(earlier_life: list[Sample], last_life: list[Sample]) -> tuple[list[str], list[str]]:
    """A table's lines, and the faults. Growth across kills shows against the first column, a leak in the second."""
    quarter = len(last_life) // 4
    spans = [earlier_life[len(earlier_life) // 2 :], last_life[quarter : 2 * quarter], last_life[-quarter:]]
    lines = [
        "| what | first long life, second half | last life, second quarter | last life, last quarter | limit |",
        "|---|--:|--:|--:|--:|",
    ]
    faults = []
    for gauge in GAUGES:
        *earlier, last = [gauge.summary([value for taken in span for value in taken[gauge.series]]) for span in spans]
        limit = min(earlier) * gauge.ratio + gauge.slack
        lines.append(f"| {gauge.title} | {' | '.join(f'{value:,.1f}' for value in (*earlier, last, limit))} |")
        if last > limit:
            faults.append(f"{gauge.title}: has not levelled off")
    return lines, faults
