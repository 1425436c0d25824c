"""Job queues: acknowledgement, prefetch, retries, dead letters, priority and time."""

import contextlib
from collections import Counter

import pytest

from harness import DLQ, Inbox, Refused, nack_until_dead, now_ms, numbers, sleep_past, texts

trap = pytest.mark.better_than_activemq


def test_a_backlog_arrives_once_and_in_order(bus):
    bus.send_all(bus.queue, numbers(1200))
    messages = bus.drain(bus.queue)
    assert texts(messages) == numbers(1200)
    assert len({message["message-id"] for message in messages}) == 1200
    assert bus.drain(bus.queue) == []


def test_headers_reach_the_consumer(bus):
    sent = {
        "correlation-id": "order-7",
        "reply-to": "/queue/replies",
        "type": "order.created",
        "priority": "7",
        "expires": str(now_ms() + 3_600_000),
        "content-type": "application/json",
        "persistent": "true",
        "customer": "Ada",
        "Customer": "Bob",
        "blank": "",
    }
    before = now_ms()
    bus.send(bus.queue, "{}", sent)
    message = bus.subscribe(bus.queue).get()
    assert {name: message[name] for name in sent} == sent
    assert message["destination"] == bus.queue
    assert before - 1000 <= int(message["timestamp"]) <= now_ms() + 1000
    assert message["receipt"] is None and not message.redelivered


def test_orders_are_shipped_once_or_dead_lettered_despite_retries_and_a_dying_worker(bus):
    shipped, inbox = bus.queue + ".shipped", Inbox()
    bus.dead_letters(ack="auto", into=inbox)
    bus.subscribe(shipped, ack="auto", into=inbox)
    for _ in range(4):
        bus.subscribe(bus.queue, prefetch=1, into=inbox)
    bus.send_all(bus.queue, numbers(40), test=bus.name, attempt=1)
    outcomes, killed = Counter(), None
    while outcomes.total() < 40:
        job = inbox.get()
        order, worker = int(job.text), job.client
        if worker is killed:
            continue
        if job["destination"] != bus.queue:
            outcomes[order, job["destination"]] += 1
        elif order == 20 and not killed:
            worker.send(shipped, order, transaction=worker.begin())
            worker.drop()
            killed = worker
        elif order in (13, 26):
            job.nack()
        else:
            step = worker.begin()
            if order % 7 == 0 and int(job["attempt"]) < 3:
                worker.send(bus.queue, order, attempt=int(job["attempt"]) + 1, transaction=step)
            else:
                worker.send(shipped, order, transaction=step)
            job.ack(step)
            worker.commit(step)
    assert outcomes == {(order, DLQ if order in (13, 26) else shipped): 1 for order in range(40)}
    inbox.assert_quiet()


def test_client_ack_covers_everything_before_it(bus):
    bus.send_all(bus.queue, "abcde")
    worker = bus.subscribe(bus.queue, ack="client")
    worker.take(5)[2].ack()
    worker.client.close()
    assert texts(bus.drain(bus.queue)) == ["d", "e"]


def test_individual_ack_covers_one_message_and_unsubscribing_returns_the_rest(bus):
    bus.send_all(bus.queue, "abcde")
    worker = bus.subscribe(bus.queue)
    messages = worker.take(5)
    messages[3].ack()
    messages[1].ack()
    worker.unsubscribe()
    assert texts(bus.drain(bus.queue)) == ["a", "c", "e"]


def test_a_dead_workers_messages_come_back_in_order_and_flagged(bus):
    bus.send_all(bus.queue, "abc")
    first = bus.subscribe(bus.queue)
    held = first.take(3)
    second = bus.subscribe(bus.queue)
    second.assert_quiet()
    first.client.drop()
    again = second.take(3)
    assert [(m.text, m["message-id"]) for m in again] == [(m.text, m["message-id"]) for m in held]
    assert [m.redelivered for m in held + again] == [False] * 3 + [True] * 3


def test_prefetch_bounds_the_unacknowledged_messages(bus):
    bus.send_all(bus.queue, numbers(10))
    worker = bus.subscribe(bus.queue, prefetch=3)
    held = worker.take(3)
    worker.assert_quiet()
    held[1].ack()
    assert worker.get().text == "3"
    worker.assert_quiet()
    assert texts(bus.drain(bus.queue)) == numbers(4, 10)


def test_idle_workers_share_the_load(bus):
    inbox = Inbox()
    workers = [bus.subscribe(bus.queue, into=inbox) for _ in range(3)]
    bus.send_all(bus.queue, numbers(60))
    messages = inbox.take(60)
    assert sorted(texts(messages), key=int) == numbers(60)
    shares = Counter(message.subscription for message in messages)
    assert min(shares[worker] for worker in workers) >= 10


@trap("ActiveMQ reads an unknown ack mode as auto, so a typo loses jobs")
def test_a_misspelt_ack_mode_does_not_lose_messages(bus):
    bus.send(bus.queue, "job")
    with contextlib.suppress(Refused):
        worker = bus.subscribe(bus.queue, ack="client_individual")
        worker.get()
        worker.client.close()
    assert texts(bus.drain(bus.queue)) == ["job"]


def test_a_rejected_message_ends_in_the_dead_letter_queue_intact(bus):
    inbox = Inbox()
    bus.dead_letters(into=inbox)
    worker = bus.subscribe(bus.queue, into=inbox)
    bus.send(bus.queue, b"bad\0order", {"correlation-id": "c1"}, test=bus.name)
    _, dead = nack_until_dead(inbox)
    assert (dead.body, dead["correlation-id"], dead["original-destination"]) == (b"bad\0order", "c1", bus.queue)
    worker.client.close()
    assert bus.drain(bus.queue) == []


@trap("ActiveMQ dead-letters on the first NACK")
def test_a_rejected_message_is_retried_before_it_is_dead_lettered(bus):
    inbox = Inbox()
    bus.dead_letters(into=inbox)
    bus.subscribe(bus.queue, into=inbox)
    bus.send(bus.queue, "flaky", test=bus.name)
    rejected, _ = nack_until_dead(inbox)
    assert len(rejected) > 1
    assert [message.redelivered for message in rejected] == [False] + [True] * (len(rejected) - 1)


@trap("ActiveMQ ignores priority unless a destination policy turns it on")
def test_higher_priority_goes_first_and_equals_keep_their_order(bus):
    for body, priority in [("1", 1), ("4a", None), ("9a", 9), ("5", 5), ("4b", 4), ("8", 8), ("9b", 9), ("3", 3)]:
        bus.send(bus.queue, body, priority=priority)
    assert texts(bus.drain(bus.queue)) == ["9a", "9b", "8", "5", "4a", "4b", "3", "1"]


def test_an_expired_message_is_dead_lettered_instead_of_delivered(bus):
    deadline = now_ms() + 500
    bus.send(bus.queue, "stale", expires=deadline, test=bus.name)
    bus.send(bus.queue, "fresh", expires=deadline + 3_600_000)
    bus.send(bus.queue, "forever", expires=0)
    sleep_past(deadline)
    assert texts(bus.drain(bus.queue)) == ["fresh", "forever"]
    assert bus.dead_letters().get().text == "stale"


def test_a_delayed_message_waits_without_holding_up_the_queue(bus):
    worker, start = bus.subscribe(bus.queue), now_ms()
    bus.send(bus.queue, "next hour", AMQ_SCHEDULED_DELAY=3_600_000)
    bus.send(bus.queue, "soon", AMQ_SCHEDULED_DELAY=1500, customer="Ada")
    bus.send(bus.queue, "now")
    got = {message.text: message for message in worker.take(2)}
    assert set(got) == {"now", "soon"} and got["soon"]["customer"] == "Ada"
    assert got["soon"].arrived_ms - start >= 1500


def test_a_repeating_message_comes_once_more_than_its_repeat_count(bus):
    worker = bus.subscribe(bus.queue, ack="auto")
    bus.send(bus.queue, "tick", AMQ_SCHEDULED_DELAY=100, AMQ_SCHEDULED_PERIOD=200, AMQ_SCHEDULED_REPEAT=2)
    ticks = worker.take(3)
    assert texts(ticks) == ["tick"] * 3 and len({tick["message-id"] for tick in ticks}) == 3
    assert worker.poll(1) is None


@trap("ActiveMQ ignores the delay when the headers were copied from a message that had been delayed")
def test_a_retry_that_copies_the_received_headers_is_delayed_again(bus):
    worker = bus.subscribe(bus.queue)
    bus.send(bus.queue, "job", AMQ_SCHEDULED_DELAY=100)
    job = worker.get().ack()
    bus.send(bus.queue, "job", job.headers, AMQ_SCHEDULED_DELAY=3_600_000)
    bus.send(bus.queue, "marker")
    assert worker.until("marker") == []


def test_browsing_shows_the_queue_and_consumes_nothing(bus):
    assert bus.browse(bus.queue) == []
    for n in range(6):
        bus.send(bus.queue, n, odd=n % 2)
    assert texts(bus.browse(bus.queue)) == numbers(6)
    assert texts(bus.browse(bus.queue, selector="odd = 1")) == ["1", "3", "5"]
    assert [(m.text, m.redelivered) for m in bus.drain(bus.queue)] == [(n, False) for n in numbers(6)]


def test_browsing_reaches_the_end_of_a_deep_queue(bus):
    bus.send_all(bus.queue, numbers(1200))
    assert len(bus.browse(bus.queue)) == 1200
