"""STOMP over WebSocket: with @stomp/stompjs in headless Chromium, and with bare sockets."""

import functools
import http.server
import os
import struct
import threading
from pathlib import Path

import pytest

from harness import PASSWORD, Raw, certificate, stowlog, texts, user_tables

WS = ("--ws", "127.0.0.1:0")
MIB = 1 << 20
STOMPJS = Path(os.environ.get("NODE_PATH", "node_modules"), "@stomp/stompjs/bundles/stomp.umd.js")
# It answers each message with a copy, and resolves with how the connection ended.
ECHO = """([brokerURL, connectHeaders]) => new Promise((resolve) => {
  const client = new StompJs.Client({ brokerURL, connectHeaders, heartbeatIncoming: 500, heartbeatOutgoing: 500 });
  client.onWebSocketClose = (event) => resolve(`closed ${event.code}`);
  client.onStompError = (frame) => resolve(frame.headers.message);
  client.onConnect = () => client.subscribe("/queue/in", (message) => {
    client.publish({ destination: "/queue/out", binaryBody: message.binaryBody });
    message.ack();
    if (message.body === "end") setTimeout(() => client.deactivate(), 1500);
  }, { ack: "client-individual" });
  client.activate();
})"""


@pytest.fixture
def site(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def url_of(broker):
    return broker.await_log(r"wss?://127\.0\.0\.1:(\d+)/")


def echo(browser, site, broker, **login):
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(site)
        page.add_script_tag(path=STOMPJS)
        return page.evaluate(ECHO, [url_of(broker)[0], login])


class WebSocket(Raw):
    def __init__(self, broker, *header_lines):
        super().__init__(int(url_of(broker)[1]))
        key = ["Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="]
        upgrade = ["GET / HTTP/1.1", "Host: x", "Connection: Upgrade", "Upgrade: websocket"]
        self.write("\r\n".join([*upgrade, *key, *header_lines, "", ""]).encode())
        self.answer = b"".join(iter(self.stream.readline, b"\r\n")).decode()

    def put(self, payload, first=0x81, length=None):
        length = len(payload) if length is None else length
        size = bytes([0x80 + length]) if length < 126 else struct.pack("!BQ", 0xFF, length)
        self.write(bytes([first]) + size + b"mask" + bytes(a ^ b"mask"[at % 4] for at, a in enumerate(payload)))

    def get(self):
        first, length = self.stream.read(2)
        if length >= 126:
            length = int.from_bytes(self.stream.read(2 if length == 126 else 8))
        return first, self.stream.read(length)

    def log_in(self):
        self.put(b"CONNECT\naccept-version:1.2\n\n\0")
        assert self.get()[1].startswith(b"CONNECTED")
        return self


def test_a_page_of_a_listed_site_exchanges_text_and_bytes(start, browser, site):
    bus, bodies = start(*WS, "--ws-origin", site), ["naïve 🚚".encode(), b"\xff\0\xfe", os.urandom(3 * MIB), b"end"]
    bus.send_all("/queue/in", bodies)
    assert echo(browser, site, bus.broker) == "closed 1000"
    assert [message.body for message in bus.drain("/queue/out")] == bodies
    assert texts(bus.drain("/queue/in")) == []


def test_a_page_of_another_site_is_refused_until_it_is_listed(start, browser, site):
    bus = start(*WS, config='ws_origins = ["https://shop.example"]')
    bus.send("/queue/in", "end")
    assert echo(browser, site, bus.broker) == "closed 1006"
    bus.broker.await_log(f"{site}.* is not in ws_origins")
    bus.broker.reload(f'ws_origins = ["{site}/"]')
    assert echo(browser, site, bus.broker) == "closed 1000"


def test_a_page_has_the_same_users_and_tls(start, browser, site, tmp_path):
    trusted = certificate(tmp_path, "broker")
    users = user_tables({"root": 'admin = ["/queue/>"]', "guest": ""})
    tls = f'[tls]\ncertificate = "{trusted}"\nkey = "{tmp_path}/broker.key"\n'
    bus = start(*WS, "--ws-origin", site, config=tls + users)
    client = bus.connect(login=("root", PASSWORD), trust=str(trusted))
    client.send("/queue/in", "end")
    assert "passcode is wrong" in echo(browser, site, bus.broker, login="root", passcode="guess")
    assert "not allowed" in echo(browser, site, bus.broker, login="guest", passcode=PASSWORD)
    echo(browser, site, bus.broker, login="root", passcode=PASSWORD)
    assert client.subscribe("/queue/out").get().text == "end"


def test_it_is_off_by_default_and_needs_users_off_loopback(shared_broker, tmp_path):
    assert "WebSocket url=" not in shared_broker.log()
    assert b"open to other machines" in stowlog("broker", "--check", "--ws", "0.0.0.0:0", cwd=tmp_path, status=1).stderr


def test_each_frame_is_one_message_and_pings_are_answered_between_fragments(start):
    bus = start(*WS)
    client = WebSocket(bus.broker, "Sec-WebSocket-Protocol: v10.stomp, v12.stomp")
    assert "101" in client.answer and "protocol: v12.stomp" in client.answer.lower()
    client.log_in().put(b"SUBSCRIBE\nid:1\ndesti", first=0x01)
    client.put(b"hi", first=0x89)
    assert client.get() == (0x8A, b"hi")
    bus.send_all("/queue/a", ["text", b"\xff"])
    client.put(b"nation:/queue/a\n\n\0", first=0x80)
    assert [(first, frame.split(b"\n\n")[1]) for first, frame in (client.get(), client.get())] == [
        (0x81, b"text\0"),
        (0x82, b"\xff\0"),
    ]
    client.put(b"", first=0x88)
    assert client.get()[0] == 0x88


def test_it_has_the_same_limits(start):
    bus = start(*WS, config='[limits]\nframe = "128KiB"\nconnections = 3')
    stranger, member = WebSocket(bus.broker), WebSocket(bus.broker).log_in()
    bus.connect()
    assert "503" in WebSocket(bus.broker).answer
    stranger.put(b"C" * 9000, length=1 << 40)
    assert b"limit of 8192 bytes" in stranger.get()[1]
    member.put(b"SEND\ndestination:/queue/a\ncontent-length:200000\n\n")
    assert b"limit of 131072 bytes" in member.get()[1]


def test_bad_framing_costs_only_that_connection(start):
    bus = start(*WS)
    for bad in (b"\x81\x01x", b"\xf1\x80mask", b"\x83\x80mask", b"\x89\xfe\x01\x00mask"):
        client = WebSocket(bus.broker).log_in()
        client.write(bad)
        assert client.stream.read() == b""
        client.drop()
    assert "403" in WebSocket(bus.broker, "Origin: null").answer
    bus.send(bus.queue, "fine")
