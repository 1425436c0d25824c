"""Clients in other languages. Each moves messages between two queues in transactions, up to the body `end`."""

import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE, texts

CLIENTS = Path(__file__).parent / "clients"


@pytest.mark.parametrize("command", [("ruby", "client.rb"), ("node", "client.cjs")], ids=lambda command: command[0])
def test_a_real_client_sends_consumes_and_acknowledges(bus, command):
    outgoing, bodies = bus.queue + ".out", ["one", "naïve 🚚", "end"]
    bus.send_all(bus.queue, bodies, note="a:b")
    words = [command[0], CLIENTS / command[1], str(bus.broker.port), bus.queue, outgoing]
    subprocess.run(words, check=True, timeout=PATIENCE)
    assert [(message.text, message["note"]) for message in bus.browse(outgoing)] == [(body, "a:b") for body in bodies]
    assert texts(bus.drain(bus.queue)) == []
