"""Transactions over sends and acknowledgements."""

import pytest

from harness import numbers, texts

trap = pytest.mark.better_than_activemq


def test_sends_appear_together_at_commit(bus):
    producer, feed = bus.connect(), bus.subscribe(bus.topic)
    batch = producer.begin()
    producer.send_all(bus.queue, "abc", transaction=batch)
    producer.send(bus.topic, "news", transaction=batch)
    producer.send(bus.queue, "outside")
    assert texts(bus.drain(bus.queue)) == ["outside"]
    feed.assert_quiet()
    producer.commit(batch)
    assert [(m.text, m["transaction"]) for m in bus.drain(bus.queue)] == [(body, None) for body in "abc"]
    assert feed.get().text == "news"


def test_transactions_are_independent_and_their_names_local_and_reusable(bus):
    one, two = bus.connect(), bus.connect()
    for client, name, body in [(one, "t", "aborted"), (one, "u", "kept"), (two, "t", "other")]:
        client.send(bus.queue, body, transaction=client.begin(name))
    one.abort("t")
    one.send(bus.queue, "reused", transaction=one.begin("t"))
    one.commit("u")
    two.commit("t")
    one.commit("t")
    assert sorted(texts(bus.drain(bus.queue))) == ["kept", "other", "reused"]


@pytest.mark.parametrize("ending", ["commit", "abort", "drop"])
def test_consume_and_forward_is_all_or_nothing(bus, ending):
    output = bus.queue + ".out"
    bus.send_all(bus.queue, "ab")
    worker = bus.subscribe(bus.queue, ack="client")
    client = worker.client
    step = client.begin()
    worker.take(2)[1].ack(step)
    client.send(output, "a+b", transaction=step)
    if ending == "drop":
        client.drop()
        left = bus.subscribe(bus.queue).take(2)
    else:
        getattr(client, ending)(step)
        client.close()
        left = bus.drain(bus.queue)
    expected = ([], ["a+b"]) if ending == "commit" else (["a", "b"], [])
    assert (texts(left), texts(bus.drain(output))) == expected


def test_after_an_abort_the_worker_still_holds_the_message_and_can_ack_it(bus):
    bus.send(bus.queue, "job")
    worker = bus.subscribe(bus.queue)
    job, step = worker.get(), worker.client.begin()
    job.ack(step)
    worker.client.abort(step)
    worker.assert_quiet()
    job.ack()
    worker.client.close()
    assert bus.drain(bus.queue) == []


def test_a_commit_outlives_the_topic_subscription_that_it_acknowledges_for(bus):
    feed = bus.subscribe(bus.topic)
    bus.send(bus.topic, "news")
    step = feed.client.begin()
    feed.client.send(bus.queue, feed.get().ack(step).text, transaction=step)
    feed.unsubscribe()
    feed.client.commit(step)
    assert texts(bus.drain(bus.queue)) == ["news"]


def test_a_batch_may_be_larger_than_the_prefetch(bus):
    bus.send_all(bus.queue, numbers(8))
    worker = bus.subscribe(bus.queue, prefetch=1)
    batch = worker.client.begin()
    assert [worker.get().ack(batch).text for _ in range(5)] == numbers(5)
    worker.client.commit(batch)
    worker.client.close()
    assert texts(bus.drain(bus.queue)) == numbers(5, 8)


@trap("ActiveMQ refuses a NACK inside a transaction, which STOMP allows")
def test_an_aborted_nack_has_no_effect(bus):
    dead = bus.dead_letters()
    bus.send(bus.queue, "job", test=bus.name)
    worker = bus.subscribe(bus.queue)
    step = worker.client.begin()
    worker.get().nack(step)
    worker.client.abort(step)
    worker.assert_quiet()
    worker.client.close()
    assert texts(bus.drain(bus.queue)) == ["job"]
    dead.assert_quiet()


@trap("ActiveMQ reports the bad SEND, then commits and confirms the rest")
def test_a_transaction_with_a_refused_send_does_not_commit_in_part(bus):
    raw = bus.raw().login()
    raw.write(
        f"BEGIN\ntransaction:t\n\n\0SEND\ntransaction:t\npersistent:true\ndestination:{bus.queue}\n\ndebit\0"
        "SEND\ntransaction:t\n\ncredit, with no destination\0COMMIT\ntransaction:t\nreceipt:r\n\n\0".encode()
    )
    raw.expect("ERROR")
    assert raw.read()[0] != "RECEIPT"
    assert bus.drain(bus.queue) == []
