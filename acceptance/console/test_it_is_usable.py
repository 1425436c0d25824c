"""The console works on a phone, with a keyboard, behind a login and over TLS."""

import json
import re

import pytest
from playwright.sync_api import expect

from harness import DLQ, PASSWORD, Web, certificate, numbers, stowlog, texts, user_tables

from .driver import button, expire, go, press, visit, watched

ROOT = user_tables({"root": 'admin = ["/queue/>", "/topic/>"]'})


def test_dead_letters_are_chosen_by_origin_and_reason(bus, web, page, dialog, shown):
    expire(bus, web, "/queue/a", ["a expired"])
    expire(bus, web, "/queue/b", ["b expired"])
    bus.send("/queue/b", "b rejected")
    inbox = bus.subscribe("/queue/b")
    inbox.get().nack()
    inbox.client.close()
    page.goto(f"{web.url}#/dead-letters")
    page.get_by_label("Origin").select_option(label="/queue/b (2)")
    expect(shown).to_have_text(["b expired", "b rejected"])
    page.get_by_label("Reason").select_option(label="expired (1)")
    page.reload()
    press(page, "Retry matching")
    expect(dialog).to_contain_text("Retry 1 message?")
    expect(dialog).to_contain_text("Failed in/queue/bBecauseexpired")
    press(dialog, "Retry")
    expect(page.get_by_text("No message matches")).to_be_visible()
    assert texts(bus.browse(DLQ)) == ["a expired", "b rejected"]


def test_a_full_origin_holds_up_no_other(bus, web, page, dialog):
    expire(bus, web, "/queue/small", ["refused"])
    expire(bus, web, "/queue/a", numbers(2))
    bus.send_all("/queue/small", numbers(3))
    page.goto(f"{web.url}#/dead-letters")
    press(page, "Retry all")
    press(dialog, "Retry")
    expect(page.locator(".toast.warn")).to_have_text("Retried 2 messages. 1 stayed: /queue/small is at its limit.")


def test_a_whole_body_is_shown_as_json_and_downloaded(bus, web, page, shown):
    document = {"id": 12345678901234567891, "text": 'a "b", {c}: \\' + "é" * 5000, "none": [], "last": [{"n": 1}]}
    body = json.dumps(document, ensure_ascii=False)
    bus.send(bus.queue, body)
    visit(page, web, bus.queue)
    shown.click()
    press(page, "Show all")
    expect(page.get_by_text("JSON, formatted")).to_be_visible()
    assert page.locator("pre").text_content() == json.dumps(document, ensure_ascii=False, indent=2)
    with page.expect_download() as download:
        press(page, "Download")
    assert download.value.suggested_filename.endswith(".json") and download.value.path().read_text() == body

    web.admin("purge", bus.queue)
    press(page, "Download")
    expect(page.locator(".toast.bad")).to_contain_text("There is no message")


def test_the_usual_mistakes_with_quotes_get_a_hint(bus, web, page, shown):
    bus.send(bus.queue, "found", {"correlation-id": "a-b"})
    visit(page, web, bus.queue)
    for selector, hint in [
        ("correlation-id = 'a-b'", 'use double quotes: "correlation-id"'),
        ('region = "eu"', "use single quotes: 'eu'"),
        ("\"correlation-id\" = 'a-b'", None),
    ]:
        page.get_by_label("Selector").fill(selector)
        page.keyboard.press("Enter")
        expect(shown).to_have_count(0 if hint else 1)
        expect(page.locator(".hint")).to_have_text(re.compile(f"{hint}$" if hint else "^$"))


def test_filters_survive_back_and_a_reload(bus, web, page, shown):
    for queue in ("/queue/shop.a", "/queue/shop.b", "/queue/other"):
        bus.send_all(queue, ["any"])
    bus.send("/queue/shop.b", "from the EU", region="eu")
    page.goto(f"{web.url}#/destinations")
    page.get_by_label("Search").fill("shop")
    page.get_by_text("Unattended").click()
    press(page, "Name")
    go(page, "shop.b")
    page.get_by_label("Selector").fill("region = 'eu'")
    page.keyboard.press("Enter")
    page.reload()
    expect(shown).to_have_text(["from the EU"])
    page.go_back()
    expect(page.locator("tbody a")).to_have_text(["/queue/shop.a", "/queue/shop.b"])
    expect(page.get_by_label("Unattended")).to_be_checked()


def test_the_focus_stays_where_the_work_is(bus, web, page, dialog, shown):
    expire(bus, web, "/queue/a", numbers(30))
    page.goto(f"{web.url}#/dead-letters")
    for name, first in [("Next", "25"), ("Previous", "0"), ("Refresh", "0")]:
        button(page, name).press("Enter")
        expect(shown.first).to_have_text(first)
        expect(button(page, name)).to_be_focused()
    expect(page.locator(".messages")).not_to_have_attribute("aria-busy", "true")
    button(page, "Discard").nth(3).press("Enter")
    button(dialog, "Discard").press("Enter")
    expect(page.locator(".gone")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("summary").nth(3)).to_be_focused()
    button(page, "Purge all").press("Enter")
    button(dialog, "Purge").press("Enter")
    expect(page.get_by_text("No dead letters")).to_be_visible()
    expect(button(page, "Purge all")).to_be_focused()


@pytest.mark.parametrize("width", [320, 800])
def test_nothing_is_cut_or_off_a_narrow_screen(bus, web, browser, width):
    queue, topic = (f"/{kind}/payments.card_authorisations_and_refunds.europe.west" for kind in ("queue", "topic"))
    expire(bus, web, queue, ["dead"])
    bus.connect(client_id="the-accounts-department-of-the-shop").subscribe(topic, durable="everything")
    bus.send(f"{queue},{topic}", "x")
    misfits = """() => [...document.querySelectorAll("a, button, td, select, .name, .pill.warn")]
        .filter((e) => e.getBoundingClientRect().right > innerWidth || e.scrollWidth > e.clientWidth)
        .map((e) => e.textContent)"""
    with watched(browser, viewport={"width": width, "height": 640}) as page:
        one = ("destination?destination=" + name for name in (queue, topic))
        for path in ("", "destinations", "dead-letters", "connections", "disk", *one):
            page.goto("about:blank")
            page.goto(f"{web.url}#/{path}")
            expect(page.locator("tbody tr, summary").first).to_be_visible()
            assert page.evaluate(misfits) == [], path


def test_the_login_prompt_can_be_cancelled_or_got_wrong(start, browser):
    web = Web(start(config=ROOT, http="127.0.0.1:0").broker)
    with watched(browser, None) as page:
        typed, prompt = ["wrong", None, PASSWORD], page.context.new_cdp_session(page)

        def answer(event):
            password = typed.pop(0)
            given = {"response": "ProvideCredentials", "username": "root", "password": password}
            reply = given if password else {"response": "CancelAuth"}
            prompt.send("Fetch.continueWithAuth", {"requestId": event["requestId"], "authChallengeResponse": reply})

        prompt.on(
            "Fetch.requestPaused", lambda event: prompt.send("Fetch.continueRequest", {"requestId": event["requestId"]})
        )
        prompt.on("Fetch.authRequired", answer)
        prompt.send("Fetch.enable", {"handleAuthRequests": True, "patterns": [{"resourceType": "Document"}]})
        page.goto(web.url)
        expect(page.get_by_text("You are not logged in")).to_be_visible()
        go(page, "Log in")
        expect(page.locator("#about")).to_contain_text("root")
        assert typed == []
        page.goto(f"{web.url}nowhere")
        expect(page.get_by_role("main")).to_contain_text('there is no page "/nowhere"')
        go(page, "Go to the console")
        expect(page.locator("#health")).to_have_text("Healthy")


def test_it_works_over_tls(start, browser, tmp_path):
    ours = certificate(tmp_path, "ours")
    tls = f'[tls]\ncertificate = "{ours}"\nkey = "{ours.with_suffix(".key")}"\n'
    bus = start(config=tls + ROOT, http="127.0.0.1:0")
    bus.connect(login=("root", PASSWORD), trust=str(ours)).send(bus.queue, "secret")
    with watched(browser, ignore_https_errors=True) as page:
        assert page.goto(f"https://{Web(bus.broker).address}/").security_details()["subjectName"] == "127.0.0.1"
        go(page, bus.queue)
        press(page, "Purge all")
        press(page.get_by_role("dialog"), "Purge")
        expect(page.get_by_text("Removed 1 message.")).to_be_visible()


def test_the_report_of_a_benchmark_explains_itself(page, tmp_path):
    directory, report = tmp_path / "<disk>", tmp_path / "report.html"
    directory.mkdir()
    load = ("--producers", 16, "--in-flight", 1, "--seconds", 0.2)
    run = json.loads(stowlog("bench", "store", *load, "--dir", directory, "--html", report, "--json").stdout)
    page.goto(report.as_uri())
    expect(page.get_by_role("heading", level=2)).to_have_text(
        ["What the disk can do", "How close stowlog gets", "Terms"]
    )
    expect(page.get_by_text("Measured on 2")).to_contain_text(str(directory))
    expect(page.locator("svg text")).to_have_text("100%")
    expect(page.get_by_role("term").filter(has_text="Blocking")).to_be_visible()
    limits = (run["messages_per_second"] / 16 / run["disk"]["synced_writes_per_second"],)
    limits += (
        run["bytes_per_second"] / max(run["disk"][f"{kind}_bytes_per_second"] for kind in ("overwrite", "fresh_write")),
    )
    assert run["ratio_to_disk"] == pytest.approx(max(limits))
