"""`stowlog send` and `stowlog receive`, through a broker and straight on a directory."""

import base64
import json
import subprocess

import pytest

from harness import STOWLOG, numbers, stowlog, texts, unique

LINES = "".join(f"{n}\n" for n in range(20_000)).encode()


@pytest.fixture(params=["broker", "data"])
def queue(request, bus, tmp_path):
    """The words that name a new queue."""
    where = bus.broker.address if request.param == "broker" else tmp_path / "data"
    return [f"/queue/{unique()}", f"--{request.param}", where]


@pytest.mark.parametrize("text", [LINES, b"\xef\xbb\xbfa\r\n\r\n\n\0\xff\nno end", b"\n", b""], ids=len)
def test_lines_come_back_byte_for_byte_and_once(queue, text):
    assert json.loads(stowlog("send", *queue, "--json", input=text).stdout) == {"sent": len(text.splitlines())}
    assert [stowlog("receive", *queue).stdout for _ in range(2)] == [text, b""]


def test_a_file_is_one_message(queue, tmp_path):
    (file := tmp_path / "file").write_bytes(content := bytes(range(256)) * 4000)
    for _ in range(2):
        stowlog("send", *queue, "--file", file, "-H", "kind: raw")
    assert stowlog("receive", *queue, "--count", 1).stdout == content
    message = json.loads(stowlog("receive", *queue, "--json").stdout)
    assert (base64.b64decode(message["body_base64"]), message["headers"]["kind"]) == (content, "raw")


def test_a_count_leaves_the_rest_untouched(queue):
    stowlog("send", *queue, input=LINES)
    assert stowlog("receive", *queue, "--count", 19_999).stdout.decode().split() == numbers(19_999)
    last = json.loads(stowlog("receive", *queue, "--json").stdout)
    assert last["body"] == "19999" and "redelivered" not in last["headers"]


def test_a_selector_ends_when_nothing_more_matches(queue):
    for region in ("us", "eu", "us"):
        stowlog("send", *queue, "-H", f"region:{region}", input=f"{region}\n".encode())
    assert stowlog("receive", *queue, "--selector", "region = 'eu'").stdout == b"eu\n"
    assert stowlog("receive", *queue).stdout == b"us\nus\n"


def test_what_cannot_be_written_out_is_not_acknowledged(queue):
    stowlog("send", *queue, input=LINES)
    with open("/dev/full", "w") as full:
        failed = subprocess.run([STOWLOG, "receive", *queue], stdout=full, stderr=subprocess.PIPE)
    assert failed.returncode == 1 and b"No space left" in failed.stderr
    with subprocess.Popen([STOWLOG, "receive", *queue], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as reader:
        reader.stdout.close()
        assert (reader.stderr.read(), reader.wait()) == (b"", 0)
    assert LINES.endswith(left := stowlog("receive", *queue).stdout) and len(left) >= len(LINES) - 65536


def test_a_refused_send_fails_and_says_why(queue):
    assert b"priority must be from 0 to 9" in stowlog("send", *queue, "-H", "priority:10", input=LINES, status=1).stderr


def test_following_prints_each_line_as_it_is_typed(bus):
    where = [bus.queue, "--broker", bus.broker.address]
    with (
        subprocess.Popen([STOWLOG, "receive", *where, "--follow", "--count", "2"], stdout=subprocess.PIPE) as reader,
        subprocess.Popen([STOWLOG, "send", *where], stdin=subprocess.PIPE, bufsize=0) as writer,
    ):
        for line in (b"one\n", b"two\n"):
            writer.stdin.write(line)
            assert reader.stdout.readline() == line
    assert (reader.returncode, writer.returncode) == (0, 0)


def test_a_stopped_brokers_subscriptions_mean_the_same_to_the_commands(crashable):
    bus, data = crashable, ["--data", crashable.broker.data]

    def desk():
        return bus.connect(client_id="desk").subscribe("/topic/prices.>", durable="gold", selector="metal = 'gold'")

    desk().client.close()
    bus.broker.stop()
    for metal in ("tin", "gold"):
        stowlog("send", "/topic/prices.spot", *data, "-H", f"metal:{metal}", input=f"{metal} 1\n{metal} 2\n".encode())
    assert (
        stowlog("receive", "/topic/prices.>", *data, "--subscription", "desk:gold", "--count", 1).stdout == b"gold 1\n"
    )
    bus.crash()
    assert texts(desk().take(1)) == ["gold 2"]


def test_receiving_from_a_misspelt_directory_creates_nothing(tmp_path):
    assert b"no store" in stowlog("receive", "/queue/a", "--data", tmp_path / "typo", status=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_a_first_mistake_gets_its_remedy(bus, tmp_path):
    assert b"HOST:PORT" in stowlog("send", "/queue/a", "--broker", "localhost", status=2).stderr
    assert b"HOST:PORT" in stowlog("broker", "--data", tmp_path, "--stomp", "61613", status=1).stderr
    assert b"--broker ADDR" in stowlog("send", "/queue/a", "--data", bus.broker.data, status=1).stderr
    refused = stowlog("bench", "--dir", tmp_path, "--html", tmp_path / "missing/report.html", status=1)
    assert (refused.stdout, b"cannot write" in refused.stderr) == (b"", True)
