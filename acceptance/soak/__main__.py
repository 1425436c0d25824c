"""Soaks the broker in mixed traffic, with kills. Fails unless the ledger balances and all that it uses levels off."""

import argparse
import os
import random
import re
import signal
import sys
import tempfile
import time
from pathlib import Path

from harness import Broker

from .levels import MIB, judge
from .lives import Soak
from .traffic import CONFIG

# Shares of the run: each long life comes after a stretch of short ones.
SHORT_LIVES, LONG_LIVES = 0.1, (0.35, 0.45)
SHORT_LIFE_SECONDS = (0.1, 8)
LEAST_MINUTES = 2
PAGE = Path(__file__).parents[2] / "docs/durability.md"


def run(soak: Soak, seconds: float) -> list[str]:
    """Returns the table of levels, unless a fault ends the run first."""
    rng, began, long_lives = random.Random(0), time.monotonic(), []
    for share in LONG_LIVES:
        until = time.monotonic() + seconds * SHORT_LIVES
        while not soak.faults and time.monotonic() < until:
            soak.live(rng.uniform(*SHORT_LIFE_SECONDS))
        print(f"{time.monotonic() - began:.0f} s: {soak.totals['kills']} kills, and now a long life", file=sys.stderr)
        long_lives.append(soak.live(seconds * share))
        if soak.faults:
            return []
    soak.audit()
    table, faults = judge(*long_lives)
    soak.faults += faults + [f"{name} stayed at 0" for name, total in soak.totals.items() if not total]
    return table


def summary(soak: Soak, minutes: float) -> str:
    totals, settled = soak.totals, sum(account.settled for account in soak.traffic.accounts.values())
    return (
        f"In {minutes:g} minutes on {os.cpu_count()} cores: {totals['kills']} kills, "
        f"{settled:,} messages acknowledged and {soak.traffic.connections:,} connections dropped.\n"
        f"The store wrote {totals['stowlog_appended_bytes_total'] / MIB:,.0f} MiB, made "
        f"{totals['stowlog_checkpoints_total']:,} checkpoints and compacted "
        f"{totals['stowlog_compacted_bytes_total'] / MIB:,.0f} MiB."
    )


def main() -> int:
    parser = argparse.ArgumentParser("acceptance/soak/run", description=__doc__)
    parser.add_argument("minutes", type=float, nargs="?", default=30, help="how long to run (default: 30)")
    parser.add_argument("--dir", default="/var/tmp", help="an absolute path with 1 GiB free (default: /var/tmp)")
    parser.add_argument("--write", action="store_true", help="put the result in docs/durability.md")
    args = parser.parse_args()
    if not args.minutes >= LEAST_MINUTES:
        parser.error(f"nothing levels off in under {LEAST_MINUTES} minutes")

    with tempfile.TemporaryDirectory(prefix="stowlog-soak-", dir=args.dir) as home:
        broker = Broker(Path(home), config=CONFIG, http="127.0.0.1:0")
        try:
            broker.start()
            soak = Soak(broker)
            table = run(soak, args.minutes * 60)
        finally:
            broker.stop(signal.SIGKILL)
    verdict = [f"FAILED: {fault}" for fault in soak.faults] or ["The ledger balanced, and everything levelled off."]
    report = "\n".join([*table, "", summary(soak, args.minutes), *verdict, ""])
    print(report, end="")
    if args.write:
        place = re.compile("(?<=<!-- begin soak -->\n).*(?=<!-- end soak -->)", re.S)
        PAGE.write_text(place.sub(lambda _: report, PAGE.read_text()))
    return bool(soak.faults)


sys.exit(main())
