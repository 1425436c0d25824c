"""Each test has a broker and a page of its own."""

import pytest

from harness import Web

from .driver import watched


@pytest.fixture
def page(browser):
    with watched(browser) as opened:
        yield opened


@pytest.fixture
def dialog(page):
    return page.get_by_role("dialog")


@pytest.fixture
def shown(page):
    """The start of each body in the list of messages."""
    return page.locator("summary code")


@pytest.fixture
def bus(start):
    config = """
    backups = "copies"
    [[destination]]
    match = "/queue/>"
    dead_letter_after = 1
    [[destination]]
    match = "/queue/small"
    max_messages = 3
    """
    return start(config=config, http="127.0.0.1:0")


@pytest.fixture
def web(bus):
    return Web(bus.broker)
