"""A client that misbehaves, or asks for too much, hurts only itself."""

import contextlib
import os
import random
import resource
import select
import socket

import pytest

from harness import Raw, Refused, Web, eventually, numbers, texts

MIB = 1 << 20


def deaf_subscriber(bus, destination):
    raw = bus.raw().login()
    raw.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    raw.frame("SUBSCRIBE", "id:1", f"destination:{destination}", "receipt:r")
    raw.expect("RECEIPT")
    return raw


def test_a_healthy_client_is_unharmed_among_bad_ones(crashable, figure):
    bus = crashable
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    healthy = bus.subscribe(bus.queue)
    idle = [bus.raw().login() for _ in range(2000)]
    for _ in range(50):
        deaf_subscriber(bus, bus.topic)
    publisher, noise = bus.raw().login(), random.Random(3)
    nonsense = {
        "malformed frame": noise.randbytes(MIB),
        "headers are longer than the limit": b"SEND\nendless:" + b"x" * (8 * MIB),
        "frame is longer than the limit": b"SEND\ndestination:a\ncontent-length:%d\n\n" % 2**62 + bytes(MIB),
    }
    for turn in range(20):
        for complaint, data in nonsense.items():
            raw = bus.raw().login()
            with contextlib.suppress(ConnectionError):
                raw.write(data)
            assert complaint in raw.error()
            raw.drop()
        for _ in range(256):
            publisher.frame("SEND", f"destination:{bus.topic}", "content-length:65536", body=bytes(65536))
        publisher.frame("SEND", f"destination:{bus.topic}", "receipt:r")
        publisher.expect("RECEIPT")
        healthy.client.send(bus.queue, turn)
        assert healthy.get().ack().text == str(turn)
    idle[0].frame("DISCONNECT", "receipt:still here")
    idle[0].expect("RECEIPT")
    figure(f"peak RSS among bad clients: {bus.broker.peak_memory_mib():.0f} MiB")
    assert bus.broker.peak_memory_mib() < 200


SMALL_SOCKETS = '[limits]\nframe = "12MiB"\nsocket_memory = "16MiB"'


def test_an_unfinished_frame_gives_way_when_its_memory_is_needed(start):
    bus = start(config=SMALL_SOCKETS)
    hog = bus.raw().login()
    hog.write(b"SEND\ndestination:a\ncontent-length:%d\n\n" % (11 * MIB) + bytes(10 * MIB))
    bus.send(bus.queue, bytes(11 * MIB))
    assert "left unfinished" in hog.error()


def test_subscribers_that_do_not_read_give_way_when_their_memory_is_needed(start):
    bus = start(config=SMALL_SOCKETS)
    deaf = [deaf_subscriber(bus, bus.topic) for _ in range(2)]
    bus.send(bus.queue, bytes(11 * MIB))
    bus.send(bus.topic, bytes(11 * MIB))
    # Each holds its whole copy, however much of it the kernel has taken.
    eventually(lambda: len(select.select([raw.socket for raw in deaf], [], [], 0)[0]) == 2)
    worker = bus.raw().login()
    worker.frame("SUBSCRIBE", "id:1", f"destination:{bus.queue}")
    assert len(worker.expect("MESSAGE")[1]) == 11 * MIB
    bus.broker.await_log("does not read")


def test_an_automatic_acknowledgement_waits_until_the_message_is_written(bus):
    deaf = deaf_subscriber(bus, bus.queue)
    bus.send(bus.queue, bytes(30 * MIB))
    assert deaf.stream.readline() == b"MESSAGE\n"
    deaf.drop()
    worker = bus.raw().login()
    worker.frame("SUBSCRIBE", "id:1", f"destination:{bus.queue}")
    headers, body = worker.expect("MESSAGE")
    assert (headers["redelivered"], len(body)) == ("true", 30 * MIB)


LIMITS = {
    "connections": lambda bus: [bus.raw().login() for _ in range(4)],
    "subscriptions": lambda bus: [client.subscribe("a") for client in [bus.connect()] * 4],
    "transactions": lambda bus: [client.begin() for client in [bus.connect()] * 4],
    "destinations": lambda bus: [bus.send(name, "x") for name in "abcd"],
}


@pytest.mark.parametrize("limit", LIMITS)
def test_each_limit_is_named_when_it_is_reached(start, limit):
    with pytest.raises(AssertionError, match=f"limit of 3 (open )?{limit}"):
        LIMITS[limit](start(config=f"[limits]\n{limit} = 3"))


def test_a_deep_selector_is_refused(bus):
    with pytest.raises(Refused, match="nested"):
        bus.subscribe(bus.queue, selector="(" * 2000 + "a" + ")" * 2000)


def test_long_selectors_cannot_add_up_without_limit(bus):
    client = bus.connect()
    with pytest.raises(Refused, match="bytes in a connection's subscriptions"):
        for _ in range(200):
            client.subscribe(bus.queue, selector=f"a = '{'x' * 8000}'")


def test_a_client_that_never_logs_in_is_dropped(start):
    assert "time to log in" in start(config='[limits]\nlogin_time = "200ms"').raw().error()


def test_connections_leave_the_store_some_file_descriptors(start):
    bus = start(launcher=["prlimit", "--nofile=200"])
    bus.send(bus.queue, "before")
    crowd = [bus.raw() for _ in range(300)]
    assert "limit of 100 connections" in crowd[-1].error()
    bus.send_all(bus.queue, [bytes(MIB)] * 80)
    bus.drop_all()
    assert eventually(bus.connect, Refused, OSError).subscribe(bus.queue, prefetch=1).get().text == "before"


def test_http_and_stomp_together_leave_the_store_half_of_a_low_limit(start):
    bus = start(launcher=["prlimit", "--nofile=128"], http="127.0.0.1:0")
    bus.send(bus.queue, "before")
    bus.opened += [Raw(port) for port in (Web(bus.broker).port, bus.broker.port) for _ in range(150)]
    assert "limit of 48 connections" in bus.opened[-1].error()
    bus.send_all(bus.queue, [bytes(MIB)] * 80)
    assert "Too many open files" not in bus.broker.log()


def test_running_out_of_file_descriptors_is_survived(crashable):
    bus, pid = crashable, crashable.broker.process.pid
    bus.send_all(bus.queue, numbers(5))
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (len(os.listdir(f"/proc/{pid}/fd")) + 20,) * 2)
    for _ in range(60):
        bus.raw()
    bus.broker.await_log("cannot accept")
    bus.send(bus.queue, "5")
    bus.drop_all()
    assert texts(bus.drain(bus.queue)) == numbers(6)


def test_aborting_acknowledgements_does_not_get_a_client_past_its_limit(start):
    bus = start(config="[limits]\nunacknowledged = 3")
    bus.send_all(bus.queue, numbers(10))
    worker = bus.subscribe(bus.queue, prefetch=1)
    held = [worker.get()]
    for _ in range(3):
        name = worker.client.begin()
        held[-1].ack(name)
        held.append(worker.get())
        worker.client.abort(name)
    held[-1].ack()
    worker.assert_quiet()
    held[0].ack()
    assert worker.get().text == "4"


def test_open_transactions_wait_on_the_disk_and_not_in_memory(crashable):
    client, body = crashable.connect(), bytes(4 * MIB)
    for name in numbers(64):
        client.send(crashable.queue, body, transaction=client.begin(name))
    assert crashable.broker.peak_memory_mib() < 200
    client.commit("63")
    assert crashable.subscribe(crashable.queue).get().body == body
