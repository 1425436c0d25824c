"""Each page shows what the broker holds, and does what its buttons say."""

import functools
import http.server
import threading
import time

from playwright.sync_api import expect

from harness import DLQ, PASSWORD, Web, eventually, numbers, restart_in_doubt, texts, user_tables

from .driver import go, press, visit

MARKUP = "<img src=x onerror=alert(1)><b>&amp;"


def test_the_overview_follows_the_broker_and_says_when_it_has_gone(start, page):
    bus = start(config=user_tables({"root": 'admin = ["/queue/>", "/topic/>"]'}), http="127.0.0.1:0")
    web, client, fetched = Web(bus.broker), bus.connect(login=("root", PASSWORD)), []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(web.url)
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    client.send_all("/queue/jobs", numbers(1234))
    expect(page.locator(".tile", has_text="Waiting").locator("strong")).to_have_text("1,234")
    for title in ("Messages", "Time to confirm", "Memory", "Disk"):
        expect(page.get_by_role("img", name=title).locator("path.area").first).to_be_attached()
    expect(page.locator(".plot", has_text="Messages").locator(".scale span").first).not_to_have_text("10/s")
    assert all(url.startswith(web.url) for url in fetched)
    bus.broker.stop()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")


def test_names_headers_and_bodies_are_only_text(bus, page):
    bus.connect(client_id=MARKUP).subscribe(f"/topic/{MARKUP}?a=#%41", durable="s").client.close()
    bus.send(f"/topic/{MARKUP}?a=#%41", MARKUP, {MARKUP: MARKUP})
    page.goto(Web(bus.broker).url)
    go(page, MARKUP)
    go(page, f"{MARKUP}:s")
    page.locator("summary code").click()
    for part in ("pre", "dt.header", "dt.header + dd"):
        expect(page.locator(part)).to_have_text(MARKUP)
    press(page, "Remove")
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    assert page.locator("main img, main b, dialog img, dialog b").count() == 0
    press(page.get_by_role("dialog"), "Remove")
    expect(page.get_by_text("It does not exist")).to_be_visible()


def test_messages_are_paged_and_filtered_and_nothing_goes_without_asking(bus, page):
    bus.send_all(bus.queue, numbers(30))
    bus.send(bus.queue, "odd one", region="eu")
    web, dialog, shown = Web(bus.broker), page.get_by_role("dialog"), page.locator("summary code")
    page.goto(f"{web.url}#/destination?destination={bus.queue}")
    press(page, "Next")
    expect(shown).to_have_text([*numbers(25, 30), "odd one"])
    for name, key in [("Purge all", "Enter"), ("Delete", "Escape")]:
        press(page, name)
        expect(dialog).to_contain_text("cannot be undone")
        page.keyboard.press(key)
        expect(dialog).to_have_count(0)

    page.get_by_label("Selector").fill("region = 'eu'")
    page.keyboard.press("Enter")
    press(page, "Move matching…")
    dialog.get_by_label("Into the queue").fill("/queue/parked")
    page.keyboard.press("Enter")
    dialog.get_by_label("Create it").check()
    page.keyboard.press("Enter")
    expect(page.get_by_text("Moved 1 message.")).to_be_visible()
    assert web.depths() == {bus.name: 30, "parked": 1}
    expect(page.locator(".tile", has_text="Depth").locator("strong")).to_have_text("30")
    press(page, "Delete")
    press(dialog, "Delete")
    expect(page.locator("tbody a")).to_have_text(["/queue/parked"])


def test_dead_letters_are_retried(bus, page):
    bus.send_all(bus.queue, numbers(3), expires=1)
    eventually(lambda: len(bus.browse(DLQ)) == 3)
    page.goto(Web(bus.broker).url)
    go(page, "Dead letters")
    press(page.locator("summary").nth(1), "Retry")
    expect(page.locator("summary code")).to_have_text(["0", "2"])
    press(page, "Retry all")
    press(page.get_by_role("dialog"), "Retry")
    expect(page.get_by_text("No dead letters")).to_be_visible()
    assert texts(bus.drain(bus.queue)) == ["1", "0", "2"]


def test_a_message_is_sent(bus, web, page, dialog):
    bus.send(bus.queue, "first")
    visit(page, web, bus.queue)
    press(page, "Send…")
    dialog.get_by_label("Body").fill("héllo /\nworld")
    dialog.get_by_label("Headers").fill("priority: high")
    press(dialog, "Send")
    expect(dialog.get_by_role("alert")).to_contain_text("from 0 to 9")
    dialog.get_by_label("Headers").fill("priority: 9\n\nlink: http://x")
    press(dialog, "Send")
    expect(page.get_by_text(f"Sent to {bus.queue}.")).to_be_visible()
    sent = bus.drain(bus.queue)[0]
    assert (sent.text, sent["priority"], sent["link"]) == ("héllo /\nworld", "9", "http://x")


def test_a_hung_consumer_is_found_from_its_queue_and_dropped(bus, web, page, dialog):
    bus.send_all(bus.queue, numbers(3))
    bus.connect(client_id=MARKUP).subscribe(bus.queue, prefetch=2).take(2)
    visit(page, web, bus.queue)
    go(page, "holding 2 messages")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody tr")).to_contain_text(f"{bus.queue}2never")
    press(page, "Drop")
    expect(dialog).to_contain_text(MARKUP)
    press(dialog, "Drop")
    expect(page.get_by_text("No consumers")).to_be_visible()
    assert texts(bus.drain(bus.queue)) == numbers(3)


def test_a_queue_is_paused_and_resumed(bus, web, page, dialog):
    inbox = bus.subscribe(bus.queue)
    visit(page, web, bus.queue)
    press(page, "Pause")
    press(dialog, "Pause")
    expect(page.get_by_text("It is paused")).to_be_visible()
    bus.send(bus.queue, "waits")
    go(page, "Destinations")
    expect(page.locator("tbody .pill")).to_have_text("paused")
    inbox.assert_quiet()
    go(page, bus.queue)
    press(page, "Resume")
    press(dialog, "Resume")
    inbox.get().ack()
    expect(page.locator(".counters")).to_contain_text("1 sent1 acknowledged0 redelivered")


def test_the_settings_are_reloaded_unless_they_are_bad(bus, web, page, dialog):
    page.goto(web.url)
    press(page, "Reload the settings…")
    bus.broker.config.write_text("\n\nmemroy = 1\n")
    press(dialog, "Reload")
    expect(dialog.get_by_role("alert")).to_contain_text("line 3")
    bus.broker.config.write_text('backups = "copies"\nmemory = "64MiB"\n')
    press(dialog, "Reload")
    expect(page.locator(".toast.warn")).to_contain_text("only at a restart: memory")


def test_a_cron_job_is_listed_and_removed(bus, web, page, dialog):
    bus.send(bus.queue, "yearly report", AMQ_SCHEDULED_CRON="0 0 1 1 *")
    page.goto(f"{web.url}#/destinations")
    expect(page.locator(".card", has_text="Cron jobs")).to_contain_text(f"yearly report{bus.queue}0 0 1 1 *")
    press(page, "Remove")
    press(dialog, "Remove")
    expect(page.get_by_text("Cron jobs")).to_be_hidden()
    assert web.get("/api/jobs").json() == {"jobs": []}


def test_the_disk_page_names_who_holds_it_and_backs_it_up(bus, page):
    bus.connect(client_id="audit").subscribe(bus.topic, durable="all").client.close()
    bus.send(bus.topic, "x" * 3_000_000)
    page.goto(f"{Web(bus.broker).url}#/disk")
    expect(page.locator("tbody tr")).to_contain_text("audit:all is away2.9 MiB")
    press(page, "Back up…")
    press(page.get_by_role("dialog"), "Back up")
    expect(page.get_by_text("is complete")).to_be_visible()
    assert (bus.broker.home / "copies/latest/journal").is_dir()


def test_a_transaction_in_doubt_is_shown_and_settled(bus, page):
    restart_in_doubt(bus.broker, "xid")
    page.goto(Web(bus.broker).url)
    press(page, "Commit")
    press(page.get_by_role("dialog"), "Commit")
    expect(page.get_by_text("Transactions in doubt")).to_be_hidden()
    assert texts(bus.drain("/queue/xa")) == ["xid"]


def test_ten_thousand_queues_are_searched_a_page_at_a_time(bus, page, figure):
    for hundred in range(100):
        bus.send(",".join(f"/queue/shop-{hundred}.till-{n}" for n in range(100)), "x")
    bus.send("/queue/shop-7.till-7", "deepest")
    began, names = time.monotonic(), page.locator("tbody a")
    page.goto(f"{Web(bus.broker).url}#/destinations")
    expect(page.get_by_text("1–50 of 10,000")).to_be_visible()
    load_ms = (time.monotonic() - began) * 1000
    assert (names.count(), names.first.text_content()) == (50, "/queue/shop-7.till-7")
    keystroke = """input => {
        const began = performance.now();
        input.value = "s";
        input.dispatchEvent(new Event("input"));
        return document.body.offsetHeight && performance.now() - began;
    }"""
    search_ms = page.get_by_label("Search").evaluate(keystroke)
    figure(f"with 10,000 queues the console loaded in {load_ms:.0f} ms, and searched in {search_ms:.0f} ms")
    page.get_by_label("Search").fill("TILL-42 shop-99")
    expect(names).to_have_text(["/queue/shop-99.till-42"])


def test_another_page_in_the_browser_gets_nothing(bus, browser, tmp_path):
    bus.send(bus.queue, "secret")
    web, page = Web(bus.broker), browser.new_page()
    attempts = """async ([url, destination]) => {
        const post = { method: "POST", body: JSON.stringify({ destination }) };
        const json = { ...post, headers: { "content-type": "application/json" } };
        const tries = [fetch(url + "api/report"), fetch(url + "api/purge", json)];
        tries.push(fetch(url + "api/purge", { ...post, mode: "no-cors" }));
        const frame = Object.assign(document.createElement("iframe"), { src: url });
        await new Promise((onload) => document.body.append(Object.assign(frame, { onload })));
        return (await Promise.allSettled(tries)).map(({ value }) => value?.ok ?? false);
    }"""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        other.shutdown()
    assert page.evaluate(attempts, [web.url, bus.queue]) == [False] * 3
    assert page.frames[1].locator("nav").count() == 0
    assert web.depths() == {bus.name: 1}
