"""What is confirmed before kill -9 holds after it."""

import random
from hashlib import sha256

import pytest

from harness import Inbox, nack_until_dead, now_ms, numbers, sleep_past, texts

trap = pytest.mark.better_than_activemq


@pytest.fixture
def bus(crashable):
    return crashable


def test_confirmed_sends_and_acks_survive(bus):
    big = random.Random(2).randbytes(10 * 1024 * 1024)
    headers = {"correlation-id": "c:1", "reply-to": "/queue/back", "priority": "6", "größe": "注文"}
    bus.send(bus.queue + ".big", big, headers)
    bus.send_all(bus.queue, numbers(100))
    held = bus.subscribe(bus.queue, prefetch=50).take(50)
    for message in held[::2]:
        message.ack()
    bus.crash()
    bus.send(bus.queue, "after")
    left = bus.drain(bus.queue)
    assert texts(left) == numbers(1, 50, 2) + numbers(50, 100) + ["after"]
    assert left[0]["message-id"] == held[1]["message-id"]
    assert left[-1]["message-id"] not in {message["message-id"] for message in held}
    raw = bus.raw().login()
    raw.frame("SUBSCRIBE", "id:1", f"destination:{bus.queue}.big")
    got, body = raw.expect("MESSAGE")
    assert sha256(body).digest() == sha256(big).digest()
    assert {name: got.get(name) for name in headers} == {**headers, "correlation-id": r"c\c1"}


def test_committed_work_survives_and_open_work_is_undone(bus):
    output = bus.queue + ".out"
    bus.send_all(bus.queue, ["open", "aborted", "committed"])
    client = bus.connect()
    jobs = client.subscribe(bus.queue).take(3)
    for job, ending in zip(jobs, (None, client.abort, client.commit), strict=True):
        step = client.begin()
        job.ack(step)
        client.send_all(output, [job.text] * 2, transaction=step)
        if ending:
            ending(step)
    bus.crash()
    assert texts(bus.drain(bus.queue)) == ["open", "aborted"]
    assert texts(bus.drain(output)) == ["committed"] * 2


def test_a_durable_name_from_before_a_crash_moves_to_another_topic_without_its_backlog(bus):
    first = bus.connect(client_id=bus.name)
    first.subscribe(bus.topic, durable="prices")
    first.close()
    bus.send(bus.topic, "old")
    bus.crash()
    client = bus.connect(client_id=bus.name)
    client.subscribe(bus.topic + ".other", durable="prices").unsubscribe()
    bus.send(bus.topic + ".other", "old too")
    client.subscribe(bus.topic, durable="prices").unsubscribe()
    bus.send(bus.topic, "new")
    feed = client.subscribe(bus.topic, durable="prices")
    assert feed.get().text == "new"
    feed.unsubscribe()
    feed = client.subscribe(bus.topic + ".other", durable="prices")
    bus.send(bus.topic + ".other", "new too")
    assert feed.get().text == "new too"


def test_durable_subscriptions_and_virtual_topic_queues_survive(bus):
    def desk(name, **options):
        return bus.connect(client_id=bus.name + name).subscribe(topic, durable="prices", **options)

    topic, group = f"/topic/VirtualTopic.{bus.name}", f"/queue/Consumer.audit.VirtualTopic.{bus.name}"
    bus.subscribe(group).client.close()
    desk("gold", selector="symbol = 'XAU'").client.close()
    online = desk("all")
    bus.send_all(topic, "abcd", symbol="EUR")
    for price in online.take(4)[::2]:
        price.ack()
    bus.send(topic, "e", symbol="XAU")
    bus.crash()
    bus.send(topic, "f", symbol="EUR")
    bus.send(topic, "end", symbol="XAU")
    assert texts(desk("all").until("end")) == list("bdef")
    assert texts(desk("gold", selector="symbol = 'XAU'").until("end")) == ["e"]
    assert texts(bus.drain(group)) == [*"abcdef", "end"]


def test_delays_expiry_and_dead_letters_survive(bus):
    inbox, later = Inbox(), bus.queue + ".later"
    bus.dead_letters(into=inbox)
    bus.subscribe(bus.queue, into=inbox)
    bus.send(bus.queue, "poison", test=bus.name)
    nack_until_dead(inbox)
    deadline = now_ms() + 1500
    bus.send(bus.queue + ".ttl", "stale", expires=deadline)
    bus.send(later, "next hour", AMQ_SCHEDULED_DELAY=3_600_000)
    bus.send(later, "soon", AMQ_SCHEDULED_DELAY=2000)
    bus.crash()
    sleep_past(deadline)
    assert bus.drain(bus.queue) == bus.drain(bus.queue + ".ttl") == []
    assert bus.dead_letters().get().text == "poison"
    worker = bus.subscribe(later)
    assert worker.get().text == "soon"
    worker.assert_quiet()


@trap("ActiveMQ confirms, then loses, anything not marked exactly persistent:true")
def test_a_send_is_persistent_unless_it_says_otherwise(bus):
    bus.send(bus.queue, "no header", persistent=None)
    bus.send(bus.queue, "Python's True", persistent=True)
    bus.crash()
    assert texts(bus.drain(bus.queue)) == ["no header", "Python's True"]


@trap("ActiveMQ forgets that it delivered a message, so a repeat looks like a first delivery")
def test_a_message_held_at_the_crash_comes_back_flagged(bus):
    bus.send(bus.queue, "charge the card")
    bus.subscribe(bus.queue).get()
    bus.send(bus.queue + ".other", "a later confirmed write")
    bus.crash()
    assert bus.subscribe(bus.queue).get().redelivered


@trap("ActiveMQ garbles four-byte UTF-8 characters in headers it reads back from disk")
def test_an_emoji_in_a_header_survives(bus):
    bus.send(bus.queue, "x", subject="shipped 🚚")
    bus.crash()
    assert bus.subscribe(bus.queue).get()["subject"] == "shipped 🚚"
