"""A file and its readers' places survive SIGKILL, on every way of reaching the disk."""

import signal
import sys
import time
from pathlib import Path

import pytest

from harness import Broker, Bus, eventually, numbers, stowlog, texts

HERE = Path(__file__).parent
TEXT = (HERE.parent / "LICENSE-APACHE").read_bytes()
SETUPS = {
    "default": ([], {}, ""),
    "threads": (["--io", "threads"], {}, "thread"),
    "io_uring refused": ([], {"launcher": [sys.executable, HERE / "harness/without_io_uring.py"]}, "thread"),
    "tmpfs": ([], {"parent": "/dev/shm"}, ""),
}


@pytest.mark.parametrize("setup", SETUPS)
def test_a_text_file_sent_by_lines_comes_back_after_a_kill(start, setup):
    flags, options, io_path = SETUPS[setup]
    bus = start(*flags, **options)
    bus.broker.await_log(f'listening.* io="[^"]*{io_path}[^"]+"')
    bus.send_all(bus.queue, TEXT.splitlines())
    bus.crash()
    assert stowlog("receive", bus.queue, "--broker", bus.broker.address).stdout == TEXT
    bus.crash()
    assert stowlog("receive", bus.queue, "--broker", bus.broker.address).stdout == b""


def test_three_subscribers_resume_from_their_own_places(crashable):
    bus, acknowledged = crashable, {"ann": [], "bob": [0, 1, 2, 3], "cy": [4, 8]}

    def desk(name):
        return bus.connect(client_id=name).subscribe(bus.topic, durable="news")

    desks = {name: desk(name) for name in acknowledged}
    bus.send_all(bus.topic, numbers(10))
    for name, places in acknowledged.items():
        messages = desks[name].take(10)
        for place in places:
            messages[place].ack()
    bus.crash()
    bus.send(bus.topic, "end")
    for name, places in acknowledged.items():
        assert texts(desk(name).until("end")) == [str(n) for n in range(10) if n not in places]


def test_of_ten_the_eight_that_were_not_acknowledged_return(crashable):
    bus = crashable
    bus.send_all(bus.queue, numbers(1, 11))
    for message in bus.subscribe(bus.queue).take(10):
        if message.text in ("5", "9"):
            message.ack()
    bus.crash()
    assert texts(bus.drain(bus.queue)) == ["1", "2", "3", "4", "6", "7", "8", "10"]


def test_a_wildcard_subscriber_gets_topics_first_used_after_a_restart(crashable):
    bus = crashable
    bus.connect(client_id="desk").subscribe("/topic/prices.>", durable="all").client.close()
    bus.send("/topic/prices.fx", "a")
    bus.crash()
    for topic, body in [("prices.gold.spot", "b"), ("news", "no"), ("prices.fx", "c")]:
        bus.send(f"/topic/{topic}", body)
    got = bus.connect(client_id="desk").subscribe("/topic/prices.>", durable="all").take(3)
    assert [(m["destination"], m.text) for m in got] == [
        ("/topic/prices.fx", "a"),
        ("/topic/prices.gold.spot", "b"),
        ("/topic/prices.fx", "c"),
    ]


def test_a_standby_takes_over_the_port_and_every_confirmed_message(crashable, figure):
    primary = crashable.broker
    standby = Broker(primary.home, "--standby")
    standby.port = primary.port
    standby.launch()
    try:
        standby.await_log("standing by")
        crashable.send_all(crashable.queue, numbers(5000))
        killed = time.monotonic()
        primary.stop(signal.SIGKILL)
        standby.await_port()
        bus = Bus(standby)
        worker = eventually(bus.raw, ConnectionError).login()
        worker.frame("SUBSCRIBE", "id:1", f"destination:{crashable.queue}", "ack:client")
        worker.expect("MESSAGE")
        figure(f"a standby delivered its first message {time.monotonic() - killed:.3f} s after the primary's SIGKILL")
        worker.frame("DISCONNECT", "receipt:bye")
        while worker.read()[0] == "MESSAGE":
            pass
        assert texts(bus.drain(crashable.queue)) == numbers(5000)
        bus.drop_all()
    finally:
        standby.stop(signal.SIGKILL)
