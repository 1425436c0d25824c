"""ActiveMQ's less common headers, and the corners where features meet."""

import pytest

from harness import DLQ, Inbox, Refused, nack_until_dead, numbers, texts


@pytest.mark.parametrize(
    "header",
    ["priority:10", "expires:soon", "persistent:yes", "AMQ_SCHEDULED_DELAY:-1", "AMQ_SCHEDULED_CRON:0 0 30 2 *"],
)
def test_a_bad_value_is_named_and_nothing_is_stored(bus, header):
    raw = bus.raw().login()
    raw.frame("SEND", f"destination:{bus.queue}", header)
    assert header.split(":")[0] in raw.error()
    assert bus.drain(bus.queue) == []


def test_a_duplicate_id_is_confirmed_but_stored_once_even_across_a_crash(crashable):
    bus = crashable
    bus.send_all(bus.queue, "ab", _AMQ_DUPL_ID="order-1")
    bus.crash()
    bus.send(bus.queue, "c", _AMQ_DUPL_ID="order-1")
    bus.send(bus.queue, "d", _AMQ_DUPL_ID="order-2")
    assert texts(bus.drain(bus.queue)) == ["a", "d"]


def test_a_last_value_replaces_the_one_before(bus):
    for symbol, price in [("gold", 1), ("tin", 2), ("gold", 3)]:
        bus.send(bus.queue, price, _AMQ_LVQ_NAME=symbol)
    assert texts(bus.drain(bus.queue)) == ["2", "3"]


def test_a_consumer_of_higher_priority_is_filled_first(bus):
    spare = bus.subscribe(bus.queue)
    favourite = bus.subscribe(bus.queue + "?consumer.priority=5&consumer.prefetchSize=3")
    bus.send_all(bus.queue, numbers(5))
    assert (texts(favourite.take(3)), texts(spare.take(2))) == (numbers(3), numbers(3, 5))


def test_a_closed_group_is_assigned_afresh(bus):
    inbox = Inbox()
    for _ in range(2):
        bus.subscribe(bus.queue, into=inbox)
    got = []
    for sequence in (1, -1, 1):
        bus.send(bus.queue, "x", JMSXGroupID="g", JMSXGroupSeq=sequence)
        got.append(inbox.get())
    assert [message["JMSXGroupFirstForConsumer"] for message in got] == ["true", None, "true"]
    assert got[0].subscription is got[1].subscription


def test_a_wildcard_shares_its_prefetch_among_its_queues(bus):
    for n in range(100):
        bus.send(f"{bus.queue}.{n}", n)
    worker = bus.subscribe(bus.queue + ".*", prefetch=2)
    held = worker.take(2)
    worker.assert_quiet()
    held[0].ack()
    assert sorted(texts(held + [worker.get().ack() for _ in range(98)]), key=int) == numbers(100)


def test_a_wildcard_drains_more_deep_queues_than_it_reads_at_a_time(bus):
    bus.send_all(",".join(f"{bus.queue}.{n}" for n in range(40)), numbers(400))
    got = bus.subscribe(bus.queue + ".*", ack="auto").take(40 * 400)
    assert texts(message for message in got if message["destination"] == bus.queue + ".39") == numbers(400)


def test_a_queue_can_collect_several_virtual_topics(bus):
    queue = f"/queue/Consumer.all.VirtualTopic.{bus.name}.>"
    bus.subscribe(queue).client.close()
    for name in "ab":
        bus.send(f"/topic/VirtualTopic.{bus.name}.{name}", name)
    origins = [message["original-destination"] for message in bus.subscribe(queue).take(2)]
    assert origins == [f"/topic/VirtualTopic.{bus.name}.{name}" for name in "ab"]


def test_a_new_selector_starts_a_durable_subscription_afresh(bus):
    client = bus.connect(client_id=bus.name)
    client.subscribe(bus.topic, durable="s", selector="n > 0").unsubscribe()
    bus.send(bus.topic, "old", n=2)
    feed = client.subscribe(bus.topic, durable="s", selector="n > 1")
    bus.send(bus.topic, "new", n=2)
    assert feed.get().text == "new"
    with pytest.raises(Refused, match="in use"):
        client.subscribe(bus.topic, durable="s")


def test_pipelined_frames_take_effect_in_order(bus):
    subscribe = f"SUBSCRIBE\nid:1\ndestination:{bus.topic}\nactivemq.subscriptionName:s\n\n\0"
    remove, send = "UNSUBSCRIBE\nactivemq.subscriptionName:s\n\n\0", f"SEND\ndestination:{bus.topic}\n\n%s\0"
    connect = f"CONNECT\naccept-version:1.2\nclient-id:{bus.name}\n\n\0"
    raw = bus.raw()
    raw.write((connect + subscribe + send % "removed" + remove + subscribe + send % "kept").encode())
    raw.expect("CONNECTED")
    assert raw.expect("MESSAGE")[1] == b"kept"


def test_a_transaction_reaches_those_who_subscribe_before_it_commits(bus):
    producer = bus.connect()
    producer.send(bus.topic, "news", transaction=producer.begin("t"))
    feed = bus.subscribe(bus.topic)
    producer.commit("t")
    assert feed.get().text == "news"


def test_a_delayed_message_reaches_those_who_subscribe_before_it_is_due(bus):
    listener = bus.connect()
    bus.send(bus.topic, "later", AMQ_SCHEDULED_DELAY=4000)
    assert listener.subscribe(bus.topic).get().text == "later"


def test_a_wildcard_subscribers_dead_letter_names_its_topic_and_stays_put(bus):
    inbox = Inbox()
    bus.dead_letters(into=inbox)
    bus.connect(client_id=bus.name).subscribe(bus.topic + ".*", durable="s", into=inbox)
    bus.send(bus.topic + ".a", "poison", test=bus.name)
    _, dead = nack_until_dead(inbox)
    for _ in range(10):
        dead.nack()
        dead = inbox.get()
    assert (dead["destination"], dead["original-destination"]) == (DLQ, bus.topic + ".a")
    assert not any(name.startswith("stowlog") for name in dead.headers)


def test_a_header_cannot_forge_another_for_an_old_client(bus):
    bus.send(bus.queue, "x", note="a\nadmin:true")
    old = bus.raw().login("1.0")
    old.frame("SUBSCRIBE", f"destination:{bus.queue}")
    assert "admin" not in old.expect("MESSAGE")[0]


def test_a_padded_name_cannot_pass_for_one_of_the_brokers_headers(bus):
    bus.raw().login().frame("SEND", f"destination:{bus.queue}", " browser:end", "redelivered :true")
    old = bus.raw().login("1.0")
    old.frame("SUBSCRIBE", f"destination:{bus.queue}")
    assert not {"browser", "redelivered"} & {name.strip() for name in old.expect("MESSAGE")[0]}


@pytest.mark.parametrize("key", ["_AMQ_DUPL_ID", "_AMQ_LVQ_NAME"])
def test_a_queue_that_collects_several_topics_keeps_their_keys_apart(bus, key):
    queue = f"/queue/Consumer.all.VirtualTopic.{bus.name}.>"
    bus.subscribe(queue).client.close()
    for name in "aabc":
        bus.send(f"/topic/VirtualTopic.{bus.name}.{name}", name, {key: "same"})
    assert texts(bus.subscribe(queue).take(3)) == ["a", "b", "c"]


def test_a_message_can_be_selected_by_its_id(bus):
    bus.send_all(bus.queue, "abc")
    selector = f"JMSMessageID = '{bus.browse(bus.queue)[1]['message-id']}'"
    assert texts(bus.browse(bus.queue, selector=selector)) == ["b"]
    assert bus.subscribe(bus.queue, selector=selector).get().text == "b"


def test_a_service_stays_connected_when_its_caller_has_gone(bus):
    caller = bus.connect()
    caller.send(bus.queue, "request", {"reply-to": "/temp-queue/replies"})
    caller.close()
    service, reply_to = bus.raw().login(), f"destination:{bus.browse(bus.queue)[0]['reply-to']}"
    service.frame("SEND", reply_to)
    service.frame("SEND", reply_to, "receipt:late")
    service.frame("SEND", f"destination:{bus.queue}", "receipt:next")
    assert [service.expect(command)[0]["receipt-id"] for command in ("ERROR", "RECEIPT")] == ["late", "next"]
