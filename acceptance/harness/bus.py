"""One test's view of a broker, with a queue and a topic that no other test uses."""

import itertools
from typing import Any

from .broker import Broker
from .client import Client, Inbox, Message, Refused, Subscription
from .common import DLQ, eventually, unique
from .raw import Raw


class Bus:
    def __init__(self, broker: Broker) -> None:
        self.broker, self.name = broker, unique()
        self.queue, self.topic = f"/queue/{self.name}", f"/topic/{self.name}"
        self.opened: list[Client | Raw] = []
        self.sender: Client | None = None

    def connect(self, *args: Any, **options: Any) -> Client:
        self.opened.append(client := Client(self.broker.port, *args, **options))
        return client

    def reconnect(self, client_id: str) -> Client:
        """Connects under an id whose last holder the broker may not have missed yet."""
        return eventually(lambda: self.connect(client_id=client_id), Refused)

    def raw(self) -> Raw:
        self.opened.append(raw := Raw(self.broker.port))
        return raw

    def send_all(self, *args: Any, **more: Any) -> None:
        self.sender = self.sender or self.connect()
        self.sender.send_all(*args, **more)

    def send(self, destination: str, body: object, *args: Any, **more: Any) -> None:
        self.send_all(destination, [body], *args, **more)

    def subscribe(self, *args: Any, **options: Any) -> Subscription:
        """Subscribes on a connection of its own."""
        return self.connect().subscribe(*args, **options)

    def drain(self, destination: str) -> list[Message]:
        """Consumes whatever a queue can deliver now. A marker sent to its tail shows where that ends."""
        client, marker = self.connect(), unique()
        client.send(destination, marker, priority=0)
        messages = client.subscribe(destination, ack="auto").until(marker)
        client.close()
        return messages

    def browse(self, destination: str, **options: Any) -> list[Message]:
        browser = self.subscribe(destination, ack="auto", browser="true", **options)
        messages = list(itertools.takewhile(lambda message: message["browser"] != "end", iter(browser.get, None)))
        browser.client.close()
        return messages

    def dead_letters(self, **options: Any) -> Subscription:
        """Subscribes to the dead letters that were sent with the header `test=bus.name`."""
        return self.subscribe(DLQ, selector=f"test = '{self.name}'", **options)

    def crash(self) -> None:
        self.broker.crash()
        self.drop_all()

    def drop_all(self) -> None:
        while self.opened:
            self.opened.pop().drop()
        self.sender = None


def nack_until_dead(inbox: Inbox) -> tuple[list[Message], Message]:
    """`inbox` takes both work and dead letters. Returns the rejected deliveries and the dead letter."""
    rejected = []
    while (message := inbox.get())["destination"] != DLQ:
        rejected.append(message.nack())
        assert len(rejected) < 50, "never dead-lettered"
    return rejected, message
