"""The protocol itself: versions, framing, bodies, heart-beats and errors."""

import random
import time

import pytest

from harness import texts

trap = pytest.mark.better_than_activemq


def test_the_highest_common_version_is_chosen(bus):
    offers = {"1.0,1.1,1.2": "1.2", "1.1,1.0": "1.1", "1.0": "1.0", "1.1,9.9": "1.1"}
    assert {offer: bus.raw().login(offer).connected["version"] for offer in offers} == offers
    ancient, futuristic = bus.raw(), bus.raw()
    ancient.frame("CONNECT")
    assert ancient.expect("CONNECTED")[0].get("version", "1.0") == "1.0"
    futuristic.frame("CONNECT", "accept-version:9.9", "host:localhost")
    futuristic.expect("ERROR")


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_older_versions_acknowledge_by_message_id(bus, version):
    bus.send_all(bus.queue, "ab")
    worker = bus.connect(version).subscribe(bus.queue, ack="client")
    worker.take(2)[0].ack()
    worker.client.close()
    assert texts(bus.drain(bus.queue)) == ["b"]


def test_a_1_0_client_needs_no_subscription_id_and_may_pad_its_headers(bus):
    old = bus.raw().login("1.0")
    old.frame("SUBSCRIBE", f"destination: {bus.queue}")
    bus.send(bus.queue, "first", url="http://host:80")
    headers, body = old.expect("MESSAGE")
    assert (body, headers["url"]) == (b"first", "http://host:80")
    old.frame("UNSUBSCRIBE", f"destination: {bus.queue}", "receipt:r")
    old.expect("RECEIPT")
    bus.send(bus.queue, "second")
    assert texts(bus.drain(bus.queue)) == ["second"]


@trap("ActiveMQ applies 1.1 escapes to 1.0 headers")
def test_backslashes_from_a_1_0_client_are_literal(bus):
    bus.connect("1.0").send(bus.queue, "x", path=r"C:\new\cache")
    assert bus.subscribe(bus.queue).get()["path"] == r"C:\new\cache"


def test_header_values_are_escaped_and_never_trimmed(bus):
    value = " a:b\\n\nc\r "
    bus.send_all(bus.queue, "ab", note=value)
    assert bus.subscribe(bus.queue, prefetch=1).get()["note"] == value
    raw = bus.raw().login()
    raw.frame("SUBSCRIBE", "id:1", f"destination:{bus.queue}")
    assert raw.expect("MESSAGE")[0]["note"] == r" a\cb\\n\nc\r "


def test_crlf_line_ends_and_the_first_of_repeated_headers(bus):
    raw = bus.raw()
    raw.frame("STOMP", "accept-version:1.2", "host:localhost", eol="\r\n")
    raw.expect("CONNECTED")
    raw.frame(
        "SEND",
        f"destination:{bus.queue}",
        f"destination:{bus.queue}.no",
        "k:first",
        "k:second",
        "persistent:true",
        "receipt:r",
        body=b"one\r\n\r\ntwo",
        eol="\r\n",
    )
    assert raw.expect("RECEIPT")[0]["receipt-id"] == "r"
    assert [(m.body, m["k"]) for m in bus.drain(bus.queue)] == [(b"one\r\n\r\ntwo", "first")]


def test_frames_may_be_split_or_packed_anyhow(bus):
    raw = bus.raw().login()
    send = f"SEND\ndestination:{bus.queue}\npersistent:true\ncontent-length:3\n\n".encode()
    for byte in send + b"a\0a\0\r\n\n":
        raw.write(bytes([byte]))
        time.sleep(0.001)
    raw.write(send + b"bbb\0" + send + b"ccc\0\nDISCONNECT\nreceipt:bye\n\n\0")
    assert raw.expect("RECEIPT")[0]["receipt-id"] == "bye"
    assert texts(bus.drain(bus.queue)) == ["a\0a", "bbb", "ccc"]


def test_bodies_are_bytes_of_any_size(bus):
    bodies = [b"", b"\0", bytes(range(256)), b"\n\nSEND\n\n\0\n", random.Random(1).randbytes(10 * 1024 * 1024)]
    bus.send_all(bus.queue, bodies)
    raw = bus.raw().login()
    raw.frame("SUBSCRIBE", "id:1", f"destination:{bus.queue}")
    assert [raw.expect("MESSAGE")[1] == body for body in bodies] == [True] * len(bodies)


def test_utf8_in_destinations_headers_selectors_and_bodies(bus):
    destination = bus.queue + ".заказы 注文"
    bus.send(destination, "wrong", city="Zurich")
    bus.send(destination, "naïve 🚚", {"größe": "🚚"}, city="Zürich")
    message = bus.subscribe(destination, selector="city = 'Zürich'").get()
    assert (message.text, message["größe"], message["destination"]) == ("naïve 🚚", "🚚", destination)


def test_a_body_without_content_length_is_not_reencoded(bus):
    raw = bus.raw().login()
    raw.frame("SEND", f"destination:{bus.queue}", "content-type:text/plain;charset=iso-8859-1", body=b"caf\xe9")
    assert bus.subscribe(bus.queue).get().body == b"caf\xe9"


def test_the_broker_beats_when_asked(bus):
    raw = bus.raw().login("1.2", "heart-beat:0,300")
    assert 0 < int(raw.connected["heart-beat"].split(",")[0]) <= 1000
    assert [raw.stream.readline().strip(b"\r") for _ in range(4)] == [b"\n"] * 4


def test_a_silent_client_loses_its_messages_and_a_beating_one_stays(bus):
    lively = bus.connect(heartbeats=(1000, 0))
    bus.send(bus.queue, "job")
    frozen = bus.raw().login("1.2", "heart-beat:1000,0")
    frozen.frame("SUBSCRIBE", "id:1", f"destination:{bus.queue}", "ack:client")
    frozen.expect("MESSAGE")
    job = lively.subscribe(bus.queue).get().ack()
    assert (job.text, job.redelivered) == ("job", True)


def test_a_bad_request_gets_an_error_that_names_its_receipt(bus):
    here = f"destination:{bus.queue}"
    requests = {
        "no destination": ["SEND"],
        "no subscription id": ["SUBSCRIBE", here],
        "bad selector": ["SUBSCRIBE", "id:1", here, "selector:a = = 1"],
        "durable queue": ["SUBSCRIBE", "id:1", here, "activemq.subscriptionName:s"],
        "unknown subscription": ["UNSUBSCRIBE", "id:1"],
        "unknown ack": ["ACK", "id:1"],
        "send in unknown transaction": ["SEND", here, "persistent:true", "transaction:t"],
        "commit of unknown transaction": ["COMMIT", "transaction:t"],
    }
    answers = {}
    for name, request in requests.items():
        raw = bus.raw().login()
        raw.frame(*request, "receipt:r")
        command, headers, _ = raw.read()
        answers[name] = command, headers.get("receipt-id"), bool(headers.get("message"))
        raw.drop()
    assert answers == dict.fromkeys(requests, ("ERROR", "r", True))
    assert bus.drain(bus.queue) == []


def test_a_broken_frame_stores_nothing(bus):
    send = f"SEND\ndestination:{bus.queue}\n".encode()
    for frame in [b"PUBLISH\n\n\0", send + b"content-length:2\n\nlonger\0", send + b"content-length:x\n\n\0"]:
        raw = bus.raw().login()
        raw.write(frame)
        raw.expect("ERROR")
    early, cut = bus.raw(), bus.raw().login()
    early.write(send + b"\nbefore CONNECT\0")
    early.expect("ERROR")
    cut.write(send + b"content-length:100\n\nhalf\0")
    cut.drop()
    bus.subscribe(bus.queue).assert_quiet()
