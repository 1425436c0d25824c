"""Starting, configuring and stopping a broker, and what it does when it cannot go on."""

import json
import os
import re
import resource
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import DLQ, PATIENCE, STOWLOG, Client, Inbox, Refused, eventually, numbers, stowlog, texts

ANY_PORT = ["--stomp", "127.0.0.1:0", "--http", "off"]
NOBODY = 65534


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def test_a_broker_needs_no_setup_and_keeps_its_directory_private(tmp_path):
    with subprocess.Popen([STOWLOG, "broker", "--json", *ANY_PORT], cwd=tmp_path, stderr=subprocess.PIPE) as broker:
        line = next(line for line in map(json.loads, broker.stderr) if line["message"] == "listening")
        stowlog("send", "/queue/a", "--broker", line["stomp"], input=b"x\n")
        broker.terminate()
    assert line["io"] and broker.returncode == 0
    assert (tmp_path / "stowlog-data").stat().st_mode & 0o077 == 0


def test_an_empty_directory_that_others_could_read_becomes_private(tmp_path):
    tmp_path.chmod(0o755)
    stowlog("send", "/queue/a", "--data", tmp_path, input=b"secret")
    assert [path for path in tmp_path.iterdir() if path.stat().st_mode & tmp_path.stat().st_mode & 0o077] == []


def test_a_second_process_is_turned_away_from_a_directory_in_use(crashable):
    crashable.send(crashable.queue, "safe")
    for command in (["broker", *ANY_PORT], ["receive", crashable.queue]):
        assert re.search(
            rb"another process|in use", stowlog(*command, "--data", crashable.broker.data, status=1).stderr
        )
    assert texts(crashable.drain(crashable.queue)) == ["safe"]


def test_a_directory_of_someone_elses_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.txt").write_text("five years")
    tmp_path.chmod(0o755)
    before = contents(tmp_path)
    assert str(tmp_path) in stowlog("broker", *ANY_PORT, "--data", tmp_path, status=1).stderr.decode()
    assert (contents(tmp_path), tmp_path.stat().st_mode & 0o777) == (before, 0o755)


def test_an_unwritable_directory_is_named():
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o755)
        (data := Path(home, "data")).mkdir(0o555)
        # Root can write anywhere, so the broker runs as a user who cannot.
        unprivileged = {"user": NOBODY, "executable": shutil.copy(STOWLOG, home)} if os.getuid() == 0 else {}
        error = stowlog("broker", *ANY_PORT, "--data", data, status=1, **unprivileged).stderr.decode()
        assert str(data) in error and "permission denied" in error.lower()
        assert contents(data) == {}


@pytest.mark.parametrize(
    "line", ["max_mesages = 3", 'max_bytes = "lots"', 'backoff = "soon"', 'dead_letter_queue = "/topic/x"']
)
def test_a_mistake_in_the_configuration_is_named_by_its_line(tmp_path, line):
    (config := tmp_path / "stowlog.toml").write_text(
        f'memory = "64mb"\n\n[[destination]]\nmatch = "/queue/>"\n{line}\n'
    )
    error = stowlog("broker", *ANY_PORT, "--config", config, status=1).stderr.decode()
    assert "line 5" in error and line in error
    assert list(tmp_path.iterdir()) == [config]


def test_a_configuration_saved_on_windows_works(start):
    bus = start(config='\ufeffmemory = "64mb"\r\n\r\n[limits]\r\ntransactions = 1\r\n')
    client = bus.connect()
    client.begin()
    with pytest.raises(Refused, match="limit of 1 open transactions"):
        client.begin()


POLICIES = """
[[destination]]
match = "/queue/>"
max_messages = 2

[[destination]]
match = "/queue/latest.*"
when_full = "drop-oldest"

[[destination]]
match = "/queue/fragile"
dead_letter_after = 2
dead_letter_queue = "/queue/hospital"
"""


def test_policies_apply_by_pattern_and_later_ones_add_to_earlier(start):
    bus = start(config=POLICIES)
    bus.send_all("/queue/latest.fx", "abc")
    assert texts(bus.browse("/queue/latest.fx")) == ["b", "c"]
    with pytest.raises(Refused):
        bus.connect().send_all("/queue/other", "abc")
    assert texts(bus.browse("/queue/other")) == ["a", "b"]
    inbox = Inbox()
    bus.subscribe(f"/queue/fragile,/queue/hospital,{DLQ}", into=inbox)
    bus.send("/queue/fragile", "x")
    assert [inbox.get().nack()["destination"] for _ in range(3)] == ["/queue/fragile"] * 2 + ["/queue/hospital"]


def test_sigterm_confirms_exactly_what_it_keeps(crashable):
    bus, raw = crashable, crashable.raw().login()
    raw.write(b"".join(f"SEND\ndestination:{bus.queue}\nreceipt:{n}\n\n{n}\0".encode() for n in range(3000)))
    confirmed = [raw.expect("RECEIPT")[0]["receipt-id"]]
    bus.broker.process.terminate()
    while (frame := raw.read())[0]:
        confirmed.append(frame[1]["receipt-id"])
    raw.drop()
    assert bus.broker.process.wait(PATIENCE) == 0
    assert stowlog("receive", bus.queue, "--data", bus.broker.data).stdout.decode().split() == confirmed


def test_a_full_disk_refuses_sends_until_messages_are_consumed(start):
    bus, body, confirmed = start("--max-disk", "32MiB"), b"x" * (256 << 10), 0
    producer = bus.connect()
    with pytest.raises(Refused, match="disk"):
        while confirmed < 200:
            producer.send(bus.queue, body)
            confirmed += 1
    assert confirmed > 0
    assert stowlog("receive", bus.queue, "--broker", bus.broker.address).stdout == (body + b"\n") * confirmed
    eventually(lambda: bus.connect().send(bus.queue, body) or True, Refused)


def test_the_broker_says_why_and_fails_when_its_store_cannot_write(tmp_path):
    command = [STOWLOG, "broker", "--json", "--io", "threads", "--data", tmp_path / "data", *ANY_PORT]
    # Python ignores SIGXFSZ, and with that inherited a write past the size limit fails as on a bad disk.
    with subprocess.Popen(command, stderr=subprocess.PIPE, restore_signals=False) as broker:
        try:
            address = next(line["stomp"] for line in map(json.loads, broker.stderr) if "stomp" in line)
            client = Client(int(address.split(":")[1]))
            client.send_all("/queue/a", numbers(10))
            resource.prlimit(broker.pid, resource.RLIMIT_FSIZE, (0, 0))
            with pytest.raises(Refused):
                client.send("/queue/a", "lost")
            assert b"File too large" in broker.communicate(timeout=PATIENCE)[1].splitlines()[-1]
        finally:
            broker.kill()
    assert broker.returncode == 1
    assert stowlog("receive", "/queue/a", "--data", tmp_path / "data").stdout.decode().split() == numbers(10)
