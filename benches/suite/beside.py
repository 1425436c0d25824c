"""The broker's processor time for a message, beside a few of something else and beside a hundred times as many."""

import resource
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from .brokers import Stowlog
from .common import Figures, Settings
from .results import Results
from .stomp import Client, Headers

GROWTH, MOST_RATIO = 100, 3
MESSAGES = 500
QUEUE = "/queue/jobs"
SUBSCRIPTIONS_PER_CLIENT = 1000


@dataclass
class Scene:
    broker: Stowlog
    stack: ExitStack
    count: int

    def client(self, headers: Headers | None = None) -> Client:
        return self.stack.enter_context(self.broker.client(headers))

    def subscriber(self, destination: str, headers: Headers | None = None) -> Client:
        client = self.client()
        client.confirm("SUBSCRIBE", {"id": "0", "destination": destination, "ack": "client"} | (headers or {}))
        return client

    def subscribe_each(self, destination: str) -> None:
        """Subscribes to `count` destinations, with their numbers in place of `{}`."""
        for number in range(self.count):
            if number % SUBSCRIPTIONS_PER_CLIENT == 0:
                client = self.client()
            client.confirm("SUBSCRIBE", {"id": str(number), "destination": destination.format(number)})


# A case arranges its scene, and returns the handling of one message, given its number.
Step = Callable[[int], None]


def round_trip(producer: Client, consumer: Client, destination: str, headers: Headers | None = None) -> None:
    producer.confirm("SEND", {"destination": destination} | (headers or {}), b"job")
    consumer.confirm("ACK", {"id": consumer.read()[0]["ack"]})


def workers(scene: Scene) -> Step:
    idle = [scene.subscriber(QUEUE, {"activemq.prefetchSize": "1"}) for _ in range(scene.count)]
    producer = scene.client()
    return lambda number: round_trip(producer, idle[number % scene.count], QUEUE)


def selectors(scene: Scene) -> Step:
    idle = [scene.subscriber(QUEUE, {"selector": f"owner = 'w{number}'"}) for number in range(scene.count)]
    producer = scene.client()
    return lambda n: round_trip(producer, idle[n % scene.count], QUEUE, {"owner": f"w{n % scene.count}"})


def group_owners(scene: Scene) -> Step:
    idle, producer = [scene.subscriber(QUEUE) for _ in range(scene.count)], scene.client()
    return lambda n: round_trip(producer, idle[n % scene.count], QUEUE, {"JMSXGroupID": str(n % scene.count)})


def group_end(scene: Scene) -> Step:
    stuck, producer = scene.subscriber(QUEUE, {"activemq.prefetchSize": "1"}), scene.client()
    scene.broker.load("send", QUEUE, "--count", scene.count, "--size", 100, "-HJMSXGroupID:stuck")
    stuck.read()
    worker = scene.subscriber(QUEUE)
    return lambda number: round_trip(producer, worker, QUEUE, {"JMSXGroupID": str(number), "JMSXGroupSeq": "-1"})


def unselected(scene: Scene) -> Step:
    scene.broker.load("send", QUEUE, "--count", scene.count, "--size", 100)
    each = [scene.subscriber(QUEUE, {"selector": f"kind = {n}", "activemq.prefetchSize": "1"}) for n in range(2)]
    producer = scene.client()
    return lambda number: round_trip(producer, each[number % 2], QUEUE, {"kind": str(number % 2)})


def topic_wildcards(scene: Scene) -> Step:
    scene.subscribe_each("/topic/other{}.>")
    consumer, producer = scene.subscriber("/topic/prices.>"), scene.client()
    return lambda number: round_trip(producer, consumer, f"/topic/prices.{number}")


def queue_wildcards(scene: Scene) -> Step:
    scene.subscribe_each("/queue/other{}.>")
    consumer, producer = scene.subscriber("/queue/jobs.>"), scene.client()
    return lambda number: round_trip(producer, consumer, f"/queue/jobs.{number}")


def virtual_queues(scene: Scene) -> Step:
    scene.subscribe_each("/queue/Consumer.a.VirtualTopic.other{}")
    consumer, producer = scene.subscriber("/queue/Consumer.a.VirtualTopic.orders.*"), scene.client()
    return lambda number: round_trip(producer, consumer, f"/topic/VirtualTopic.orders.{number}")


def read_queues(scene: Scene) -> Step:
    scene.subscribe_each("/queue/jobs.{}.idle")
    consumer, producer = scene.subscriber(f"{QUEUE},/queue/jobs.*.idle"), scene.client()
    return lambda _: round_trip(producer, consumer, QUEUE)


def unacknowledged(scene: Scene) -> Step:
    scene.broker.load("send", QUEUE, "--count", scene.count, "--size", 8)
    consumer, producer = scene.client(), scene.client()
    consumer.subscribe(QUEUE, {"activemq.prefetchSize": "32767"})
    for _ in range(scene.count):
        consumer.read()
    return lambda _: round_trip(producer, consumer, QUEUE)


def unnamed_subscription(scene: Scene) -> Step:
    consumer, producer = scene.client({"accept-version": "1.0"}), scene.client()
    for number in range(scene.count):
        consumer.confirm("SUBSCRIBE", {"destination": f"{QUEUE}.{number}", "ack": "client"})

    def step(number: int) -> None:
        producer.confirm("SEND", {"destination": f"{QUEUE}.{number % scene.count}"}, b"job")
        consumer.confirm("ACK", {"message-id": consumer.read()[0]["message-id"]})

    return step


CASES: dict[str, tuple[str, int, Callable[[Scene], Step]]] = {
    "workers": ("idle workers on its queue", 50, workers),
    "selectors": ("idle workers that each select one value of a header", 50, selectors),
    "group-owners": ("idle workers, with message groups", 50, group_owners),
    "group-end": ("waiting messages of another group, while it ends its own", 1000, group_end),
    "unselected": ("waiting messages that nobody selects", 1000, unselected),
    "topic-wildcards": ("wildcard subscriptions to other topics", 100, topic_wildcards),
    "queue-wildcards": ("wildcard subscriptions to other queues, while it creates its own", 100, queue_wildcards),
    "virtual-queues": ("queues of other virtual topics", 100, virtual_queues),
    "read-queues": ("idle queues in its subscription", 100, read_queues),
    "unacknowledged": ("earlier messages that its consumer still holds", 300, unacknowledged),
    "unnamed-subscription": ("subscriptions on a STOMP 1.0 connection", 20, unnamed_subscription),
}


def measure(settings: Settings, results: Results) -> None:
    def microseconds(arrange: Callable[[Scene], Step], count: int) -> float:
        with settings.scratch() as home, Stowlog(home) as broker, ExitStack() as stack:
            step = arrange(Scene(broker, stack, count))
            step(0)
            before = broker.processor_seconds()
            for number in range(1, MESSAGES + 1):
                step(number)
            return (broker.processor_seconds() - before) / MESSAGES * 1e6

    def compare(few: int, arrange: Callable[[Scene], Step]) -> Figures:
        return {"few_us": microseconds(arrange, few), "many_us": microseconds(arrange, few * GROWTH)}

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for name in filter(settings.wants_row, CASES):
        results.take("beside", name, "stowlog", partial(compare, *CASES[name][1:]))
