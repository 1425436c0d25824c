"""Nothing that nobody wants is kept."""

import pytest

from harness import Web, eventually, numbers, texts

BODY = bytes(64 << 10)


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_an_offline_subscriber_keeps_only_what_it_selects(start, restarts):
    bus = start("--max-disk", "32MiB", http="127.0.0.1:0")
    client = bus.connect(client_id="desk")
    client.subscribe(bus.topic, durable="gold", selector="metal = 'gold'")
    client.close()
    if restarts:
        bus.crash()
    web = Web(bus.broker)
    for number in range(20):
        bus.send(bus.topic, number, metal="gold")
        bus.send_all(bus.topic, [BODY] * 40, metal="tin")
        eventually(lambda kept=number + 1: web.depths()[bus.name] == kept)
    [topic] = web.get("/api/report").json()["destinations"]
    assert (topic["consumers"], topic["subscribers"][0]["consumers"]) == (0, 0)
    kept = bus.connect(client_id="desk").subscribe(bus.topic, durable="gold", selector="metal = 'gold'").take(20)
    assert texts(kept) == numbers(20) and not any(message.redelivered for message in kept)
