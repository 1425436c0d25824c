"""No action reaches a message that the page did not list or count."""

import pytest
from playwright.sync_api import expect

from harness import DLQ, numbers, texts

from .driver import button, expire, go, press, visit


@pytest.fixture
def mixed(bus, web, page, shown):
    """The page of a queue of ten messages, three of them from the EU."""
    bus.send_all(bus.queue, numbers(7))
    bus.send_all(bus.queue, numbers(7, 10), region="eu")
    visit(page, web, bus.queue)
    expect(shown).to_have_count(10)


def confirm_purge_of_three(bus, page, dialog):
    expect(dialog).to_contain_text("Purge 3 messages?")
    expect(dialog).to_contain_text("region = 'eu'")
    press(dialog, "Purge")
    expect(page.get_by_text("Removed 3 messages.")).to_be_visible()
    assert texts(bus.browse(bus.queue)) == numbers(7)


@pytest.mark.usefixtures("mixed")
def test_a_filter_counts_before_enter_is_pressed(bus, page, dialog):
    page.get_by_label("Selector").fill("region = 'eu'")
    page.get_by_role("button", name="Purge").click()
    confirm_purge_of_three(bus, page, dialog)


@pytest.mark.usefixtures("mixed")
def test_a_slow_search_is_shown_and_waited_for(bus, page, dialog):
    held = []
    page.route("**/api/messages?*selector=*", lambda route: held.append(route))
    page.get_by_label("Selector").fill("region = 'eu'")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Purge").click()
    expect(page.get_by_text("Searching…")).to_be_visible()
    expect(dialog).to_have_count(0)
    held[0].continue_()
    page.unroute_all()
    confirm_purge_of_three(bus, page, dialog)


def test_the_count_covers_the_pages_that_are_not_in_sight(bus, web, page, dialog, shown):
    for _ in range(2):
        bus.send_all(bus.queue, numbers(40), region="eu")
        bus.send_all(bus.queue, numbers(5))
    visit(page, web, bus.queue)
    page.get_by_label("Selector").fill("region = 'eu'")
    press(page, "Purge matching")
    expect(dialog).to_contain_text("Purge 80 messages?")
    expect(shown).to_have_count(25)
    bus.send(bus.queue, "late", region="eu")
    press(dialog, "Purge")
    expect(shown).to_have_text(["late"])
    assert web.depths() == {bus.name: 11}


@pytest.mark.parametrize("verb", ["Purge", "Retry", "Move"])
def test_what_arrived_since_the_list_is_left_alone(bus, web, page, dialog, shown, verb):
    expire(bus, web, "/queue/a", numbers(6))
    page.goto(f"{web.url}#/dead-letters")
    expect(shown).to_have_count(6)
    expire(bus, web, "/queue/a", numbers(6, 15))
    expect(page.get_by_text("More have arrived")).to_be_visible()
    page.get_by_role("button", name=f"{verb} all").click()
    expect(dialog).to_contain_text(f"{verb} 6 messages")
    if verb == "Move":
        dialog.get_by_label("Into the queue").fill("/queue/a")
    press(dialog, verb)
    expect(shown).to_have_text(numbers(6, 15))
    assert texts(bus.browse(DLQ)) == numbers(6, 15)


def test_a_queue_that_has_grown_is_not_deleted(bus, web, page, dialog):
    bus.send(bus.queue, "seen")
    visit(page, web, bus.queue)
    press(page, "Delete")
    bus.send(bus.queue, "unseen")
    press(dialog, "Delete")
    expect(dialog.get_by_role("alert")).to_contain_text("has grown")
    assert web.depths() == {bus.name: 2}


def test_a_second_click_or_enter_on_retry_reaches_no_other_message(bus, web, page, shown):
    expire(bus, web, "/queue/a", numbers(4))
    page.goto(f"{web.url}#/dead-letters")
    box = button(page, "Retry").first.bounding_box()
    point = (box["x"] + 5, box["y"] + 5)
    page.mouse.click(*point)
    expect(page.get_by_text("Retried 1 message.")).to_be_visible()
    page.mouse.click(*point)
    page.keyboard.press("Enter")
    button(page, "Retry").last.dblclick(delay=100)
    expect(shown).to_have_text(["1", "2"])
    assert texts(bus.browse("/queue/a")) == ["0", "3"]


def test_delayed_messages_are_listed_and_purged_apart(bus, web, page, dialog, shown):
    bus.send(bus.queue, "now")
    bus.send_all(bus.queue, ["soon", "later", "last"], AMQ_SCHEDULED_DELAY=3_600_000)
    visit(page, web, bus.queue)
    press(page, "Purge all")
    expect(dialog).to_contain_text("Purge 1 message?")
    expect(dialog).to_contain_text("no delayed ones")
    press(dialog, "Purge")
    expect(page.get_by_text("No messages")).to_be_visible()
    go(page, "Delayed")
    press(page.locator("summary", has_text="later"), "Discard")
    press(dialog, "Discard")
    expect(shown).to_have_text(["soon", "last"])
    press(page, "Purge all")
    expect(dialog).to_contain_text("Purge 2 delayed messages?")
    press(dialog, "Purge")
    expect(page.get_by_role("link", name="Delayed 0")).to_be_visible()


def test_back_closes_a_dialog(bus, web, page, dialog):
    for queue in ("/queue/a", "/queue/b"):
        bus.send(queue, "x")
        visit(page, web, queue)
    press(page, "Purge all")
    expect(dialog).to_contain_text("/queue/b")
    page.go_back()
    expect(page.get_by_role("heading", name="/queue/a")).to_be_visible()
    expect(dialog).to_have_count(0)
    assert web.depths() == {"a": 1, "b": 1}


def test_a_mistyped_target_creates_and_moves_nothing(bus, web, page, dialog):
    bus.send(bus.queue, "x")
    visit(page, web, bus.queue)
    press(page, "Move all…")
    mistakes = {"/Queue/parked": "must start with /queue/", bus.queue: "into itself", "/queue/parkd": "no destination"}
    for target, cause in mistakes.items():
        dialog.get_by_label("Into the queue").fill(target)
        page.keyboard.press("Enter")
        expect(dialog.get_by_role("alert")).to_contain_text(cause)
    assert web.depths() == {bus.name: 1}
