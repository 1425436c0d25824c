"""What the broker announces, and that topics nobody uses leave nothing behind."""

import json

from harness import now_ms, sleep_past, stowlog


def watch(bus, name):
    return bus.subscribe(f"/topic/ActiveMQ.Advisory.{name}", ack="auto")


def news(watcher):
    """The kind and the fields of the next advisory."""
    return json.loads(watcher.get().body).popitem()


def test_connections_are_announced_coming_and_going(crashable):
    watcher = watch(crashable, "Connection")
    assert news(watcher)[0] == "ConnectionInfo"  # its own
    crashable.connect(client_id="visitor").close()
    (came, first), (went, second) = news(watcher), news(watcher)
    assert (came, went, first["clientId"], second) == ("ConnectionInfo", "RemoveInfo", "visitor", first)


def test_only_a_new_watcher_is_told_of_what_there_already_is(crashable):
    bus, consumers = crashable, f"Consumer.Queue.{crashable.name}"
    early = watch(bus, consumers)
    for count in "12":
        bus.subscribe(bus.queue)
        assert early.get()["consumerCount"] == count
    assert [message["consumerCount"] for message in watch(bus, consumers).take(2)] == ["2", "2"]
    assert news(watch(bus, "Queue")) == ("DestinationInfo", {"destination": bus.queue, "operationType": 0})
    early.assert_quiet()


def test_producers_are_counted(bus):
    watcher, one, two = watch(bus, f"Producer.Queue.{bus.name}"), bus.connect(), bus.connect()
    for producer in (one, one, two):
        producer.send(bus.queue, "x")
    one.close()
    assert [message["producerCount"] for message in watcher.take(3)] == ["1", "2", "1"]


def test_an_expiry_is_announced_without_the_message(bus):
    watcher = watch(bus, f"Expired.Queue.{bus.name}")
    bus.send(bus.queue, "secret", expires=(deadline := now_ms() + 200))
    sleep_past(deadline)
    assert bus.drain(bus.queue) == []
    advisory = watcher.get()
    assert advisory["orignalMessageId"] and "secret" not in advisory.text


def test_a_message_that_nobody_will_hear_is_announced(bus):
    watcher = watch(bus, f"NoConsumer.*.{bus.name}")
    for destination in (bus.queue, bus.topic):
        bus.send(destination, "unheard")
        assert news(watcher)[1]["destination"] == destination
        bus.subscribe(destination)
        bus.send(destination, "heard")
    watcher.assert_quiet()


def test_a_topic_exists_only_while_it_is_used(crashable):
    bus, watcher = crashable, watch(crashable, "Topic")
    bus.send(bus.topic + ".unheard", "x")
    feed = bus.subscribe(bus.topic)
    bus.send(bus.topic, "x")
    feed.unsubscribe()
    assert [news(watcher)[1] for _ in range(2)] == [{"destination": bus.topic, "operationType": n} for n in (0, 1)]
    feed = bus.subscribe(bus.topic)
    bus.send(bus.topic, "again")
    assert feed.get().text == "again"


def test_unheard_topics_do_not_count_towards_the_limit(start):
    bus = start(config="[limits]\ndestinations = 3")
    feed = bus.subscribe("/topic/sensor.*")
    for n in range(10):
        stowlog("send", f"/topic/sensor.{n},/topic/void.{n}", "--broker", bus.broker.address, input=b"x")
        assert feed.get()["destination"] == f"/topic/sensor.{n}"


def test_a_topic_goes_once_its_last_delayed_message_has_fallen_due(crashable):
    watcher = watch(crashable, "Topic")
    crashable.send(crashable.topic, "unheard", AMQ_SCHEDULED_DELAY=2500)
    assert [news(watcher)[1]["operationType"] for _ in range(2)] == [0, 1]
