"""The console says that a file system is full for as long as it is, and can purge on it."""

import pytest
from playwright.sync_api import expect

from console.driver import press, visit, watched
from harness import Broker, Web, stowlog

from .volume import mounted


@pytest.mark.parametrize("cure", ["purge", "make room"])
def test_it_says_so_until_there_is_room_again(browser, cure):
    with mounted("ext4", 96) as volume, watched(browser) as page:
        volume.brokers.append(broker := Broker(volume.home, http="127.0.0.1:0"))
        broker.data = volume.data
        broker.start()
        web, send = Web(broker), ("send", "/queue/backlog", "--broker", broker.address)
        stowlog(*send, input=(b"x" * 1000 + b"\n") * 10_000)
        visit(page, web, "/queue/backlog")
        expect(page.locator("#health")).to_have_text("Healthy")
        volume.fill()
        assert b"full" in stowlog(*send, input=(b"x" * 1000 + b"\n") * 100_000, status=1).stderr

        expect(page.locator("#health")).to_have_text("Disk full")
        expect(page.get_by_role("alert")).to_contain_text("sends are refused")
        assert b"\nstowlog_disk_full 1\n" in web.get("/metrics").body
        assert b"full" in web.admin("health", status=1).stderr
        if cure == "purge":
            page.reload()
            press(page, "Purge all")
            press(page.get_by_role("dialog"), "Purge")
            expect(page.get_by_text("No messages")).to_be_visible()
        else:
            (volume.root / "filler").unlink()
        expect(page.locator("#health")).to_have_text("Healthy")
        stowlog(*send, input=b"again\n")
