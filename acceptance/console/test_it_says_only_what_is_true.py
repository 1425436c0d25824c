"""The page does not pass off a part as the whole, a failure as a success, or the past as the present."""

import json
import signal

import pytest
from playwright.sync_api import expect

from harness import PASSWORD, Web, eventually, now_ms, numbers, stowlog, user_tables

from .driver import expire, go, press, visit, watched


def test_a_limited_user_is_told_what_is_hidden(start, browser):
    rights = {"root": 'admin = ["/queue/>", "/topic/>"]', "shop": 'admin = ["/queue/orders.>"]'}
    bus = start(config=user_tables(rights), http="127.0.0.1:0")
    web, client = Web(bus.broker, ("root", PASSWORD)), bus.connect(login=("root", PASSWORD))
    client.send_all("/queue/pay", numbers(38))
    client.send_all("/queue/pay", numbers(2), expires=1)
    eventually(lambda: web.depths().get("ActiveMQ.DLQ") == 2)
    with watched(browser, "shop") as page:
        main = page.get_by_role("main")
        page.goto(web.url)
        expect(page.locator(".tile", has_text="Waiting")).to_contain_text("4040 of them hidden from you")
        expect(main).not_to_contain_text("Nothing is waiting")
        for name, truth, lie in [
            ("Dead letters", "Your rights hide 2 dead letters", "No dead letters"),
            ("Destinations", "Your rights hide 2 destinations", "No destinations"),
            ("Connections", "Your rights hide 1 connection", "No client is connected"),
            ("Disk", "None that you may see", "No messages are on the disk"),
        ]:
            go(page, name)
            expect(main).to_contain_text(truth)
            expect(main).not_to_contain_text(lie)
        visit(page, web, "/queue/pay")
        expect(main).to_contain_text("You may not see this destination")
        visit(page, web, "/queue/orders.none")
        expect(main).to_contain_text("It does not exist")


def test_a_monitor_is_offered_nothing_that_it_may_not_do_and_is_told_when_its_login_ends(start, browser):
    rights = {"root": 'admin = ["/queue/>", "/topic/>"]', "watch": 'monitor = ["/queue/>", "/topic/>"]'}
    bus = start(config=user_tables(rights), http="127.0.0.1:0")
    bus.connect(login=("root", PASSWORD)).send_all(bus.queue, numbers(40))
    with watched(browser, "watch") as page:
        visit(page, Web(bus.broker), bus.queue)
        expect(page.locator(".tile", has_text="Depth").locator("strong")).to_have_text("40")
        expect(page.get_by_text("You may not read its messages")).to_be_visible()
        expect(page.get_by_role("button")).to_have_count(0)
        bus.broker.reload(user_tables({"root": rights["root"]}))
        expect(page.locator("#health")).to_have_text("Logged out")
        press(page, "Log in again")
        expect(page.get_by_text("You are not logged in")).to_be_visible()


def test_dead_letters_are_found_in_the_queue_that_a_stored_policy_names(bus, page, shown):
    bus.broker.stop()
    dead = {"origin": "jobs", "from_topic": False, "subscription": None, "failures": 7, "reason": "broken"}
    lines = [
        {"queue": {"name": "jobs", "policy": {"dead_letter_queue": "failed"}}},
        {"message": {"queue": "failed", "body": "from the library", "dead_letter": dead}},
    ]
    stowlog("import", bus.broker.data, input="\n".join(map(json.dumps, lines)).encode())
    bus.broker.config.write_text("")
    bus.broker.start()
    page.goto(f"{Web(bus.broker).url}#/dead-letters")
    expect(shown).to_have_text(["from the library"])


def test_a_frozen_broker_is_not_healthy(bus, web, page):
    page.goto(web.url)
    expect(page.locator("#health")).to_have_text("Healthy")
    bus.broker.process.send_signal(signal.SIGSTOP)
    expect(page.locator("#health")).to_have_text("Not answering")
    expect(page.get_by_role("alert")).to_contain_text("may be out of date")
    bus.broker.process.send_signal(signal.SIGCONT)
    expect(page.locator("#health")).to_have_text("Healthy")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_page_recovers_from_an_outage(bus, web, page, shown):
    bus.send(bus.queue, "kept")
    page.goto(web.url)
    expect(page.locator("#health")).to_have_text("Healthy")
    bus.broker.http = web.address
    for act in (lambda: go(page, bus.queue), lambda: press(page, "Refresh")):
        expect(page.get_by_role("link", name=bus.queue)).to_be_visible()
        bus.broker.stop()
        act()
        expect(page.get_by_role("main")).to_contain_text("cannot be reached")
        bus.broker.start()
        expect(shown).to_have_text(["kept"])
        expect(page.locator("body")).not_to_contain_text("cannot be reached", use_inner_text=True)


def test_an_empty_list_does_not_stay_empty(bus, web, page, shown):
    bus.subscribe(bus.queue)
    visit(page, web, bus.queue)
    expect(page.get_by_text("No messages")).to_be_visible()
    bus.send(bus.queue, "new")
    expect(shown).to_have_text(["new"])


def test_doing_nothing_is_a_warning_with_its_reason(bus, web, page, dialog):
    expire(bus, web, "/queue/a", ["held", "purged"])
    bus.subscribe("/queue/ActiveMQ.DLQ", prefetch=1).get()
    page.goto(f"{web.url}#/dead-letters")
    held, purged = (page.locator("summary").nth(row) for row in range(2))
    expect(held).to_contain_text("held by a consumer")
    expect(purged).not_to_contain_text("held by a consumer")
    press(held, "Retry")
    expect(page.locator(".toast.warn")).to_have_text("Nothing was retried. 1 stayed: held by a consumer.")
    press(held, "Move…")
    dialog.get_by_label("Into the queue").fill("/queue/a")
    page.keyboard.press("Enter")
    expect(page.locator(".toast.warn").last).to_have_text("Nothing was moved. 1 stayed: held by a consumer.")
    web.admin("purge", "/queue/ActiveMQ.DLQ")
    press(purged, "Retry")
    expect(page.locator(".gone.warn")).to_have_text("Nothing was retried. 1 had already gone.")
    expect(page.locator(".toast.good")).to_have_count(0)


def test_a_slow_trend_is_its_true_rate(bus, web, page):
    """Each report that the page fetches is made to be a second after the last, and every third has one more message."""
    bus.send(bus.queue, "x")
    report = web.get("/api/report").json()
    began = report["time_ms"]
    page.route("**/api/report", lambda route: route.fulfill(json=report))
    page.goto(f"{web.url}#/destinations")
    rates = []
    for seconds in range(1, 37):
        report["time_ms"], report["destinations"][0]["messages"] = began + 1000 * seconds, 1 + seconds // 3
        while page.locator("td[data-title=Oldest]").text_content() != age(report):
            page.evaluate("dispatchEvent(new Event('changed'))")
        rates.append(page.locator("td[data-title=Trend]").text_content())
    assert rates[0] == "measuring"
    assert [float(rate.strip("▲ /s")) for rate in rates[-6:]] == pytest.approx([0.33] * 6, abs=0.03)


def age(report):
    return f"{int((report['time_ms'] - report['destinations'][0]['oldest_ms']) / 1000 + 0.5)} s"


def test_an_age_keeps_its_hours(bus, web, page):
    bus.send(bus.queue, "old", timestamp=now_ms() - 71 * 3_600_000 - 60_000)
    page.goto(web.url)
    expect(page.locator(".tile", has_text="Oldest").locator("strong")).to_have_text("2 d 23 h")
