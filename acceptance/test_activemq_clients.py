"""The habits of clients that were written for ActiveMQ."""

import signal
import time

import pytest

from harness import certificate, texts

MIB = 1 << 20
FOREIGN = {
    "AMQP": b"AMQP\x00\x00\x09\x01",
    "MQTT": b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x3c\x00\x01a",
    "HTTP": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "TLS": b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
    "OpenWire": b"\x00\x00\x01\x52\x01ActiveMQ\x00\x00\x00\x0c",
}


def test_the_server_header_names_the_broker_and_its_dialect(bus):
    server = bus.raw().login().connected["server"]
    assert server.startswith("stowlog/") and "activemq" in server.lower()


@pytest.mark.parametrize("command", ["ACK", "NACK"])
def test_a_settlement_may_echo_the_headers_of_its_message(bus, command):
    bus.send(bus.queue, "a body of some length")
    raw = bus.raw().login()
    raw.frame("SUBSCRIBE", "id:1", f"destination:{bus.queue}", "ack:client-individual")
    headers, _ = raw.expect("MESSAGE")
    raw.socket.settimeout(5)
    raw.frame(command, f"id:{headers['ack']}", "receipt:done", *(f"{name}:{value}" for name, value in headers.items()))
    assert "RECEIPT" in (raw.read()[0] for _ in range(2))


@pytest.mark.parametrize(("command", "answer"), [("DISCONNECT", "RECEIPT"), ("NONSENSE", "ERROR")])
def test_a_client_that_is_busy_with_what_it_was_sent_still_gets_its_last_frame(bus, command, answer):
    bus.send(bus.queue, bytes(20 * MIB))
    raw = bus.raw().login()
    raw.frame("SUBSCRIBE", "id:1", f"destination:{bus.queue}")
    raw.stream.peek(1)
    raw.frame(command, "receipt:bye")
    time.sleep(3)
    raw.write(b"\n")
    assert len(raw.expect("MESSAGE")[1]) == 20 * MIB
    assert raw.expect(answer)[0]["receipt-id"] == "bye"
    assert texts(bus.drain(bus.queue)) == []


def test_a_paused_broker_reads_what_is_waiting_before_it_judges_anyone(start):
    bus = start(config='[limits]\nlogin_time = "1s"')
    late, clients = bus.raw(), [bus.raw().login("1.2", "heart-beat:500,0") for _ in range(50)]
    for raw in clients:
        raw.write(b"\n")
    bus.broker.process.send_signal(signal.SIGSTOP)
    late.frame("CONNECT", "accept-version:1.2")
    for _ in range(8):
        time.sleep(0.25)
        for raw in clients:
            raw.write(b"\n")
    bus.broker.process.send_signal(signal.SIGCONT)
    time.sleep(0.3)
    for raw in clients:
        raw.frame("DISCONNECT", "receipt:bye")
    assert [raw.read()[0] for raw in clients] == ["RECEIPT"] * 50
    late.expect("CONNECTED")


@pytest.mark.parametrize("protocol", FOREIGN)
def test_a_client_of_another_protocol_is_closed_at_once_and_named(bus, protocol):
    raw = bus.raw()
    raw.socket.settimeout(5)
    raw.write(FOREIGN[protocol])
    assert raw.stream.read() == b""
    bus.broker.await_log(rf":{raw.socket.getsockname()[1]}\b.*speaks {protocol}, but")


def test_a_plain_client_on_a_tls_port_is_named(start, tmp_path):
    bus = start(config=f'[tls]\ncertificate = "{certificate(tmp_path, "broker")}"\nkey = "{tmp_path}/broker.key"')
    bus.raw().frame("CONNECT", "accept-version:1.2")
    bus.broker.await_log("does not speak TLS")
