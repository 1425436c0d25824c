"""What has been measured. A run replaces only the cells that it measures again."""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .common import FAILURES, Figures, say


class Results:
    """`parts[part][row][system]` is a cell: the time it was taken, and its `runs` or an `error`."""

    def __init__(self, path: Path, fallback: Path) -> None:
        source = next((file for file in (path, fallback) if file.exists()), None)
        saved = json.loads(source.read_text()) if source else {}
        self.path = path
        self.parts: dict[str, dict[str, dict[str, Any]]] = saved.get("parts", {})
        self.setting: dict[str, str] = saved.get("setting", {})
        self.begun: set[tuple[str, str, str]] = set()

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"setting": self.setting, "parts": self.parts}, indent=1) + "\n")

    def take(self, part: str, row: str, system: str, measure: Callable[[], Figures]) -> None:
        """Adds one run to a cell. Once a run has failed, the cell keeps only the reason."""
        cells = self.parts.setdefault(part, {}).setdefault(row, {})
        if (part, row, system) not in self.begun:
            self.begun.add((part, row, system))
            cells[system] = {"taken": time.strftime("%Y-%m-%d %H:%M", time.gmtime()), "runs": []}
        cell = cells[system]
        if "error" in cell:
            return
        try:
            cell["runs"].append(measure())
            rate = cell["runs"][-1].get("messages_per_second")
            say(f"{part} {row} {system}: " + (f"{rate:,.0f} a second" if rate else "done"))
        except FAILURES as failure:
            cell.update(runs=[], error=str(failure))
            say(f"{part} {row} {system}: {failure}")
        self.save(self.path)

    def cell(self, part: str, row: str, system: str) -> dict[str, Any]:
        return dict(self.parts.get(part, {}).get(row, {}).get(system, {}))

    def values(self, part: str, row: str, system: str, figure: str = "messages_per_second") -> list[float]:
        return [run[figure] for run in self.cell(part, row, system).get("runs", []) if figure in run]

    def median(self, part: str, row: str, system: str, figure: str = "messages_per_second") -> float | None:
        values = self.values(part, row, system, figure)
        return statistics.median(values) if values else None
