"""Which consumer gets a queue's message: selectors, message groups and exclusive consumers."""

import pytest

from harness import Inbox, numbers, texts

trap = pytest.mark.better_than_activemq

ORDERS = {
    "a": {"region": "eu", "amount": "9", "sku": "AB-1", "type": "new", "rush": "true"},
    "b": {"region": "us", "amount": "100", "sku": "AB_2", "priority": "8", "rush": "false"},
    "c": {"region": "eu", "amount": "250", "sku": "it's", "correlation-id": "c-3"},
    "d": {"amount": "40"},
}
SELECTORS = {
    "region = 'eu'": "ac",
    "region <> 'eu'": "b",
    "NOT (region = 'eu')": "b",
    "region IS NULL": "d",
    "region in ('us', 'apac') or amount < 10": "ab",
    "region = 'us' OR region = 'eu' AND amount > 200": "bc",
    "amount > 50": "bc",
    "amount BETWEEN 40 AND 100": "bd",
    "amount > 39.5": "bcd",
    "sku LIKE 'AB_%'": "ab",
    "sku LIKE 'AB!_%' ESCAPE '!'": "b",
    "sku = 'it''s'": "c",
    "rush = TRUE": "a",
    "JMSPriority > 4": "b",
    "JMSType = 'new'": "a",
    "JMSCorrelationID = 'c-3'": "c",
}


def test_the_selector_language(bus):
    client = bus.connect()
    feeds = {text: client.subscribe(bus.topic, ack="auto", selector=f"({text}) OR last = 'y'") for text in SELECTORS}
    for body, headers in ORDERS.items():
        bus.send(bus.topic, body, headers)
    bus.send(bus.topic, "end", last="y", priority=0)
    assert {text: "".join(sorted(texts(feed.until("end")))) for text, feed in feeds.items()} == SELECTORS


def test_a_selector_leaves_other_messages_on_the_queue(bus):
    for body, headers in ORDERS.items():
        bus.send(bus.queue, body, region=headers.get("region"))
    europe = bus.subscribe(bus.queue, selector="region = 'eu'", prefetch=1)
    assert [europe.get().ack().text for _ in range(2)] == ["a", "c"]
    assert texts(bus.drain(bus.queue)) == ["b", "d"]


@trap("ActiveMQ's selectors see only the first few hundred messages of a queue")
def test_a_selector_finds_its_message_behind_a_backlog(bus):
    bus.send_all(bus.queue, numbers(1000), region="us")
    bus.send(bus.queue, "wanted", region="eu")
    assert bus.subscribe(bus.queue, selector="region = 'eu'").get().text == "wanted"


def test_each_group_stays_with_one_consumer_in_order(bus):
    inbox = Inbox()
    for _ in range(3):
        bus.subscribe(bus.queue, into=inbox)
    for n in range(70):
        bus.send(bus.queue, n, JMSXGroupID=f"account-{n % 7}")
    messages = inbox.take(70)
    for account in range(7):
        group = [message for message in messages if int(message.text) % 7 == account]
        assert texts(group) == numbers(account, 70, 7)
        assert len({message.subscription for message in group}) == 1
    assert len({message.subscription for message in messages}) > 1


@trap("ActiveMQ 5.17 leaves JMSXGroupID out of the MESSAGE frame")
def test_a_consumer_is_told_the_group(bus):
    bus.send(bus.queue, "x", JMSXGroupID="account-7")
    assert bus.subscribe(bus.queue).get()["JMSXGroupID"] == "account-7"


def test_a_group_waits_for_its_owner_and_moves_when_the_owner_dies(bus):
    owner = bus.subscribe(bus.queue, prefetch=1)
    bus.send_all(bus.queue, "abc", JMSXGroupID="g")
    owner.get()
    other = bus.subscribe(bus.queue)
    bus.send(bus.queue, "ungrouped")
    assert other.get().text == "ungrouped"
    owner.client.drop()
    assert texts(other.take(3)) == ["a", "b", "c"]


@trap("in ActiveMQ a few hundred waiting messages of one group stall every other group")
def test_a_busy_group_does_not_starve_the_others(bus):
    slow = bus.subscribe(bus.queue, prefetch=1)
    bus.send_all(bus.queue, numbers(1000), JMSXGroupID="busy")
    slow.get()
    idle = bus.subscribe(bus.queue, prefetch=1)
    bus.send(bus.queue, "wanted", JMSXGroupID="calm")
    assert idle.get().text == "wanted"


def test_an_exclusive_consumer_gets_everything_until_it_dies(bus):
    plain = bus.subscribe(bus.queue)
    active = bus.subscribe(bus.queue, exclusive=True, prefetch=2)
    standby = bus.subscribe(bus.queue, exclusive=True)
    bus.send_all(bus.queue, numbers(10))
    assert [active.get().ack().text for _ in range(4)] == numbers(4)
    standby.assert_quiet()
    active.client.drop()
    assert texts(standby.take(6)) == numbers(4, 10)
    plain.assert_quiet()


def test_one_message_visits_a_hundred_exclusive_consumers_in_turn(bus):
    inbox, dead = Inbox(), bus.dead_letters()
    waiting = {bus.subscribe(bus.queue, exclusive=True, into=inbox) for _ in range(100)}
    bus.send(bus.queue, "token", test=bus.name)
    for turn in range(100):
        token = inbox.get()
        assert (token.text, token.redelivered) == ("token", turn > 0)
        assert inbox.arrivals.empty(), "two consumers hold the message"
        waiting.remove(token.subscription)
        token.client.close()
    assert texts(bus.drain(bus.queue)) == ["token"]
    dead.assert_quiet()
