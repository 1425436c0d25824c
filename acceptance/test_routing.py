"""Topics, durable subscriptions, request/reply and ActiveMQ's ways of naming destinations."""

import pytest

from harness import DLQ, Inbox, Refused, nack_until_dead, numbers, texts

trap = pytest.mark.better_than_activemq


def test_a_topic_reaches_everyone_present_and_keeps_no_history(bus):
    bus.send(bus.topic, "before")
    client = bus.connect()
    feeds = [client.subscribe(bus.topic), client.subscribe(bus.topic, ack="auto"), bus.subscribe(bus.topic)]
    bus.send(bus.queue, "a queue of the same name")
    bus.send_all(bus.topic, numbers(20))
    assert [texts(feed.take(20)) for feed in feeds] == [numbers(20)] * 3


def test_no_local_hides_a_connections_own_messages(bus):
    feed = bus.subscribe(bus.topic, headers={"activemq.noLocal": "true"})
    feed.client.send(bus.topic, "mine")
    bus.send(bus.topic, "theirs")
    assert feed.get().text == "theirs"


def test_durable_subscribers_each_resume_where_they_left_off(bus):
    def desk(name, **options):
        return bus.reconnect(bus.name + name).subscribe(bus.topic, durable="prices", **options)

    desk("gold", selector="symbol = 'XAU'").client.close()
    everything = desk("all")
    bus.send_all(bus.topic, "abc", symbol="EUR")
    everything.take(3)[1].ack()
    everything.client.drop()
    bus.send(bus.topic, "d", symbol="XAU")
    assert texts(desk("all").take(3)) == ["a", "c", "d"]
    assert desk("gold", selector="symbol = 'XAU'").get().text == "d"


def test_unsubscribe_pauses_a_durable_subscription_and_naming_it_removes_it(bus):
    client = bus.connect(client_id=bus.name)
    client.subscribe(bus.topic, durable="prices").unsubscribe()
    bus.send(bus.topic, "kept")
    feed = client.subscribe(bus.topic, durable="prices")
    assert feed.get().text == "kept"
    feed.unsubscribe()
    client.call("UNSUBSCRIBE", {"id": feed.id, "activemq.subscriptionName": "prices"})
    bus.send(bus.topic, "missed")
    feed = client.subscribe(bus.topic, durable="prices")
    bus.send(bus.topic, "new")
    assert feed.get().text == "new"


def test_a_client_id_has_one_holder_at_a_time(bus):
    holder = bus.connect(client_id=bus.name)
    with pytest.raises(Refused):
        bus.connect(client_id=bus.name)
    holder.send(bus.queue, "still connected")
    holder.close()
    bus.connect(client_id=bus.name)


def test_replies_find_the_right_caller_though_temp_queues_share_a_name(bus):
    service = bus.subscribe(bus.queue, ack="auto")
    callers = {name: bus.subscribe("/temp-queue/replies", ack="auto") for name in ("ann", "bob")}
    for name, replies in callers.items():
        replies.client.send(bus.queue, name, {"reply-to": "/temp-queue/replies", "correlation-id": name})
    for request in service.take(2):
        service.client.send(request["reply-to"], request.text.upper(), {"correlation-id": request["correlation-id"]})
    for name, replies in callers.items():
        reply = replies.get()
        assert (reply.text, reply["correlation-id"], reply["destination"]) == (
            name.upper(),
            name,
            "/temp-queue/replies",
        )


def test_a_temp_queue_dies_with_its_connection(bus):
    caller = bus.subscribe("/temp-queue/replies").client
    caller.send(bus.queue, "request", {"reply-to": "/temp-queue/replies"})
    address = bus.subscribe(bus.queue).get()["reply-to"]
    bus.send(address, "unread")
    caller.close()
    with pytest.raises(Refused):
        bus.send(address, "too late")


def test_topic_wildcards_match_by_segment(bus):
    patterns = {".*": ["fx"], ".*.eur": ["fx.eur", "bond.eur"], ".fx.>": ["fx", "fx.eur", "fx.eur.spot"]}
    feeds = {pattern: bus.subscribe(bus.topic + pattern) for pattern in patterns}
    for name in ["fx", "fx.eur", "fxx.usd", "bond.eur", "fx.eur.spot"]:
        bus.send(f"{bus.topic}.{name}", name)
    for pattern, names in patterns.items():
        got = feeds[pattern].take(len(names))
        assert sorted((m.text, m["destination"]) for m in got) == sorted((n, f"{bus.topic}.{n}") for n in names)
        feeds[pattern].assert_quiet()


def test_a_queue_wildcard_consumes_from_old_and_new_queues(bus):
    bus.send(bus.queue + ".old", "old")
    worker = bus.subscribe(bus.queue + ".*", confirm=False)
    assert worker.get().ack()["destination"] == bus.queue + ".old"
    bus.send(bus.queue + ".new", "new")
    assert worker.get().text == "new"
    worker.client.close()
    assert (bus.drain(bus.queue + ".old"), texts(bus.drain(bus.queue + ".new"))) == ([], ["new"])


@trap("ActiveMQ usually leaves the backlog undelivered when such a SUBSCRIBE asks for a receipt")
def test_a_confirmed_subscription_to_several_queues_gets_their_backlog(bus):
    for n in range(10):
        a, b = f"{bus.queue}.{n}.a", f"{bus.queue}.{n}.b"
        bus.send(a, "a")
        bus.send(b, "b")
        worker = bus.subscribe(f"{a},{b}" if n % 2 else f"{bus.queue}.{n}.*")
        assert {worker.get().text, worker.get().text} == {"a", "b"}


def test_a_name_without_a_prefix_is_a_queue(bus):
    bus.send(bus.name, "x")
    assert texts(bus.drain(bus.queue)) == ["x"]


def test_a_composite_send_puts_a_copy_on_each_destination(bus):
    feed = bus.subscribe(bus.topic)
    bus.send(f"{bus.queue}.a,{bus.queue}.b,{bus.topic}", "copy")
    for destination in (bus.queue + ".a", bus.queue + ".b"):
        assert [(m.text, m["destination"]) for m in bus.drain(destination)] == [("copy", destination)]
    assert feed.get().text == "copy"


def test_a_virtual_topic_gives_each_consumer_group_its_own_queue(bus):
    topic = f"/topic/VirtualTopic.{bus.name}"
    billing, audit = (f"/queue/Consumer.{group}.VirtualTopic.{bus.name}" for group in ("billing", "audit"))
    inbox, feed = Inbox(), bus.subscribe(topic)
    bus.subscribe(audit).client.close()
    for _ in range(2):
        bus.subscribe(billing, into=inbox)
    bus.send_all(topic, numbers(10))
    assert sorted(texts(inbox.take(10))) == numbers(10)
    assert texts(bus.drain(audit)) == texts(feed.take(10)) == numbers(10)
    inbox.assert_quiet()


@trap("ActiveMQ's dead-letter queue discards the second group's copy as a duplicate")
def test_each_consumer_groups_failure_is_dead_lettered(bus):
    inbox = Inbox()
    bus.dead_letters(into=inbox)
    for group in ("billing", "audit"):
        bus.subscribe(f"/queue/Consumer.{group}.VirtualTopic.{bus.name}", into=inbox)
    bus.send(f"/topic/VirtualTopic.{bus.name}", "poison", test=bus.name)
    dead = []
    while len(dead) < 2:
        message = inbox.get()
        if message["destination"] == DLQ:
            dead.append(message.text)
        else:
            message.nack()
    assert dead == ["poison"] * 2


def test_advisories_count_a_queues_consumers(bus):
    watcher = bus.subscribe(f"/topic/ActiveMQ.Advisory.Consumer.Queue.{bus.name}", ack="auto")
    first = bus.subscribe(bus.queue)
    assert watcher.get()["consumerCount"] == "1"
    second = bus.subscribe(bus.queue)
    assert watcher.get()["consumerCount"] == "2"
    first.unsubscribe()
    assert watcher.get()["consumerCount"] == "1"
    second.client.drop()
    assert watcher.get()["consumerCount"] == "0"


def test_an_advisory_announces_a_dead_letter(bus):
    inbox, watcher = Inbox(), bus.subscribe(f"/topic/ActiveMQ.Advisory.MessageDLQd.Queue.{bus.name}", ack="auto")
    bus.dead_letters(into=inbox)
    bus.subscribe(bus.queue, into=inbox)
    bus.send(bus.queue, "poison", test=bus.name)
    watcher.assert_quiet()
    nack_until_dead(inbox)
    watcher.get()
