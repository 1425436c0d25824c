"""Fixtures: `bus` shares one broker among tests, and `crashable` and `start` give a test its own."""

import contextlib
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Browser, sync_playwright

from harness import Broker, Bus

FIGURES: list[str] = []


@contextlib.contextmanager
def running(*flags: str, parent: str = "/var/tmp", **options: Any) -> Iterator[Broker]:
    """/var/tmp is the default since /tmp is often not a disk."""
    with tempfile.TemporaryDirectory(prefix="stowlog-", dir=parent) as home:
        broker = Broker(Path(home), *flags, **options)
        try:
            broker.start()
            yield broker
        finally:
            broker.stop(signal.SIGKILL)
        assert "panicked" not in broker.log(), broker.log()


@contextlib.contextmanager
def viewing(broker: Broker) -> Iterator[Bus]:
    view = Bus(broker)
    yield view
    view.drop_all()


@pytest.fixture(scope="session")
def shared_broker() -> Iterator[Broker]:
    with running() as broker:
        yield broker


@pytest.fixture
def bus(shared_broker: Broker) -> Iterator[Bus]:
    with viewing(shared_broker) as view:
        yield view
    assert shared_broker.process.poll() is None, shared_broker.log()


@pytest.fixture
def start() -> Iterator[Callable[..., Bus]]:
    """Starts a broker with the given flags, `config`, `launcher` or `http` address."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(viewing(stack.enter_context(running(*flags, **options))))


@pytest.fixture
def crashable(start: Callable[..., Bus]) -> Bus:
    return start()


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = shutil.which("chromium") or pytest.fail("the browser tests need `chromium` on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def figure() -> Callable[[str], None]:
    """Prints a measurement at the end of the run."""
    return FIGURES.append


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    for line in FIGURES:
        terminalreporter.write_line(line)
