"""Who may use the HTTP interface, from where, and how much."""

import contextlib
import json
import re
import socket

import pytest

from harness import DLQ, PASSWORD, PATIENCE, Web, certificate, eventually, stowlog, user_tables

RIGHTS = {
    "root": 'admin = ["/queue/>", "/topic/>"]',
    "shop": 'admin = ["/queue/orders.>", "/queue/ActiveMQ.DLQ"]\nreceive = ["/queue/pay"]',
}
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def bus(start):
    bus = start(config='http_hosts = ["MQ.example", "https://proxy.example:8443/"]', http="127.0.0.1:0")
    bus.send("/queue/a", "secret")
    return bus


@pytest.fixture
def web(bus):
    yield (web := Web(bus.broker))
    assert web.depths() == {"a": 1}


def purge(web, headers, ids=None):
    return web.request("POST", "/api/purge", json.dumps({"destination": "/queue/a", "ids": ids}), headers)


def test_a_name_that_someone_else_could_point_here_is_refused(web):
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", ""):
        headers = {"Host": f"{host}:{web.port}", "Origin": f"http://{host}:{web.port}", **JSON}
        assert "http_hosts" in web.request("GET", "/api/report", None, headers).json(421)["error"]
        assert purge(web, headers).status == 421
    for host in ("localhost:1", "[::1]:1", "mq.example", "mq.example.:1", "proxy.example:8443"):
        assert purge(web, {"Host": host, "Origin": f"https://{host}", **JSON}, ids=[]).status == 200


def test_another_page_neither_reads_nor_changes(web):
    origins = [{"Origin": origin} for origin in ("null", "http://127.0.0.1:1", f"http://{web.address}.other.example")]
    for foreign in [*origins, {"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"}]:
        answers = [web.request(method, "/api/report", None, foreign) for method in ("GET", "OPTIONS")]
        for answer in [*answers, purge(web, {**foreign, **JSON})]:
            assert answer.status == 403
            assert not any(name.lower().startswith("access-control") for name in answer.headers)


def test_a_link_opens_the_console_and_nothing_else(web):
    def follow(path, into):
        return web.request("GET", path, None, {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": into}).status

    assert [follow("/", "document"), follow("/", "iframe"), follow("/api/report", "document")] == [200, 403, 403]


def test_a_change_takes_what_a_form_cannot_send(web):
    for kind in ("text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"):
        assert purge(web, {"Content-Type": kind}).status == 415
    assert (purge(web, {}).status, web.get("/api/purge", destination="/queue/a").status) == (415, 405)


def test_every_answer_forbids_framing_sniffing_and_outside_code(web):
    for path in ("/", "/healthz", "/api/report", "/missing"):
        headers = web.get(path).headers
        assert {"default-src 'none'", "frame-ancestors 'none'"} < set(headers["content-security-policy"].split("; "))
        assert (headers["x-content-type-options"], headers["cache-control"]) == ("nosniff", "no-store")


def test_oversized_requests_are_refused_at_once(web):
    assert purge(web, {"Content-Length": str(1 << 30), **JSON}).status == 413
    assert web.request("POST", "/api/send", None, {"Content-Length": str(17 << 20), **JSON}).status == 413
    assert web.request("POST", "/api/purge", iter([b" " * 65_537]), JSON).status == 413
    assert web.request("POST", "/api/purge", "[" * 60_000, JSON).status == 400
    assert web.get("/api/messages", destination="/queue/a", limit=1001).status == 400


def test_stalled_connections_are_bounded_in_number_and_time_and_spare_stomp(bus, web):
    starts = [b"", b"GET / HTTP/1.1\r\n", b"POST /api/purge HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"]
    with contextlib.ExitStack() as stack:
        stalled = [stack.enter_context(socket.create_connection(("127.0.0.1", web.port), PATIENCE)) for _ in range(128)]
        for connection, start in zip(stalled, starts, strict=False):
            connection.sendall(start)
        with pytest.raises(ConnectionError):
            web.get("/healthz")
        assert len(bus.browse("/queue/a")) == 1
        assert [connection.recv(12) for connection in stalled[:3]] == [b"", b"", b"HTTP/1.1 408"]
        eventually(lambda: web.get("/healthz").json(), ConnectionError)


def test_an_open_address_needs_users_or_permission(tmp_path):
    # The store cannot be opened, so the broker stops just after the check and never listens.
    (not_a_directory := tmp_path / "file").write_text("")
    command = ["broker", "--stomp", "127.0.0.1:0", "--http", "0.0.0.0:0", "--data", not_a_directory]
    assert b"open to other machines" in stowlog(*command, status=1).stderr
    assert b"open to other machines" not in stowlog(*command, "--allow-anonymous", status=1).stderr


def test_all_but_the_health_check_needs_a_login(start):
    broker = start(config=user_tables(RIGHTS), http="127.0.0.1:0").broker
    assert Web(broker, ("root", PASSWORD)).get("/api/status").json()["user"] == "root"
    for web in (Web(broker), Web(broker, ("root", "wrong"))):
        answers = [web.get("/"), web.get("/metrics"), web.get("/api/report"), web.post("compact")]
        assert {(answer.status, answer.headers["www-authenticate"][:5]) for answer in answers} == {(401, "Basic")}
        assert web.get("/healthz").status == 200
    assert re.search(r'127.0.0.1.*refused an HTTP login user="root"', broker.log())


def test_an_admin_sees_and_changes_only_its_own(start):
    bus = start(config='backups = "copies"\n' + user_tables(RIGHTS), http="127.0.0.1:0")
    client, shop = bus.connect(login=("root", PASSWORD)), Web(bus.broker, ("shop", PASSWORD))
    for queue in ("/queue/orders.eu", "/queue/pay"):
        client.send(queue, "x")
        client.send(queue, "dies", expires=1)
    eventually(lambda: shop.depths() == {"orders.eu": 1, "ActiveMQ.DLQ": 2})
    scraped = shop.get("/metrics").body
    assert b"/queue/pay" not in scraped and b"\nstowlog_messages 4\n" in scraped
    noted = shop.admin("stat", "--user", "shop", env={"STOWLOG_PASSWORD": PASSWORD}).stderr
    assert b"hide 1 of the destinations, and 1 of the messages" in noted
    pay, orders = {"destination": "/queue/pay"}, {"destination": "/queue/orders.eu"}
    refused = [
        shop.get("/api/messages", **pay),
        shop.get("/api/messages", destination="/queue/missing"),
        shop.get("/api/body", id="0-0-0", **pay),
        *(shop.get(f"/api/{route}", **pay) for route in ("count", "destination")),
        shop.get("/api/backup"),
        shop.post("send", **pay, body="x"),
        *(shop.post(route, **pay) for route in ("purge", "retry", "pause", "resume", "delete")),
        shop.post("move", **{"from": pay}, into="/queue/orders.eu"),
        shop.post("move", **{"from": orders}, into="/queue/pay"),
        shop.post("replay", **pay, into="/queue/orders.eu"),
        shop.post("replay", **orders, into="/queue/pay"),
        shop.post("unsubscribe", destination="/topic/news", subscriber="s"),
        shop.post("settle", xid="00", commit=True),
        shop.get("/api/jobs", **pay),
        shop.post("cancel", **pay),
        *(shop.post(route) for route in ("compact", "backup", "reload")),
    ]
    assert [answer.status for answer in refused] == [403] * len(refused)
    assert shop.post("retry", destination=DLQ).json()["reasons"] == {"not allowed to send to /queue/pay": 1}
    assert shop.post("purge", **orders).json() == {"purged": 2}
    assert Web(bus.broker, ("root", PASSWORD)).depths() == {"orders.eu": 0, "pay": 1, "ActiveMQ.DLQ": 1}
    assert 'action="purge" user="shop"' in bus.broker.log()


def test_a_monitor_sees_figures_and_neither_reads_nor_changes_messages(start):
    bus = start(config=user_tables({**RIGHTS, "watch": 'monitor = ["/queue/>", "/topic/>"]'}), http="127.0.0.1:0")
    client, watch = bus.connect(login=("root", PASSWORD)), Web(bus.broker, ("watch", PASSWORD))
    client.send_all("/queue/pay", ["x"] * 40)
    client.send("/queue/pay", "secret", AMQ_SCHEDULED_CRON="0 0 1 1 *")
    assert b'stowlog_destination_messages{destination="/queue/pay"} 40' in watch.get("/metrics").body
    [connection], pay = watch.get("/api/connections").json()["connections"], {"destination": "/queue/pay"}
    refused = [
        *(watch.get(f"/api/{route}", **pay) for route in ("messages", "count", "jobs")),
        *(watch.post(route, **pay) for route in ("purge", "retry", "pause", "resume", "delete", "cancel")),
        watch.post("send", **pay, body="x"),
        watch.post("drop", id=connection["id"]),
        watch.post("reload"),
    ]
    assert [answer.status for answer in refused] == [403] * len(refused)
    assert watch.get("/api/jobs").json() == {"jobs": []}


def test_an_admin_sees_and_drops_only_its_own_consumers(start):
    bus = start(config=user_tables(RIGHTS), http="127.0.0.1:0")
    for name, queues in {"own": ["orders.eu"], "mixed": ["orders.eu", "pay"], "other": ["pay"], "idle": []}.items():
        client = bus.connect(client_id=name, login=("root", PASSWORD))
        for queue in queues:
            client.subscribe(f"/queue/{queue}")
    root, shop = (Web(bus.broker, (user, PASSWORD)) for user in RIGHTS)
    seen = shop.get("/api/connections")
    assert (len(seen.json()["connections"]), seen.json()["hidden"], b"/queue/pay" in seen.body) == (2, 2, False)
    everyone = root.get("/api/connections").json()["connections"]
    dropped = [found["client_id"] for found in everyone if shop.post("drop", id=found["id"]).status == 200]
    assert dropped == ["own"]


def test_tls_covers_http_too(start, tmp_path):
    ours, other = certificate(tmp_path, "ours"), certificate(tmp_path, "other")
    tls = f'[tls]\ncertificate = "{ours}"\nkey = "{ours.with_suffix(".key")}"\n'
    web = Web(start(config=tls + user_tables(RIGHTS), http="127.0.0.1:0").broker)

    def ask(*flags, status):
        return web.admin("status", "--user", "root", *flags, status=status, env={"STOWLOG_PASSWORD": PASSWORD}).stdout

    assert ask(status=1) == ask("--tls-ca", other, status=1) == b""
    assert b"user: root" in ask("--tls-ca", ours, status=0)
