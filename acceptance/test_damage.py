"""Damage is found by `verify`, and `repair` leaves a store that works."""

import json

import pytest

from harness import stowlog


@pytest.fixture
def data(tmp_path):
    stowlog("send", "/queue/jobs", "--data", tmp_path / "data", input=b"first\nthe second job\nthird\n")
    return tmp_path / "data"


def contents(data):
    return {path: path.read_bytes() for path in data.rglob("*") if path.is_file()}


def test_a_sound_store_passes_and_is_left_alone(data):
    before = contents(data)
    assert b"no damage" in stowlog("verify", data).stdout
    assert b"nothing to repair" in stowlog("repair", data).stdout
    assert contents(data) == before


def test_a_flipped_bit_is_named_and_costs_one_message(data):
    path, original = next((path, held) for path, held in contents(data).items() if b"the second job" in held)
    damaged = original.replace(b"the second job", b"the second jOb")
    path.write_bytes(damaged)
    before = contents(data)

    [message] = json.loads(stowlog("verify", data, "--json", status=1).stdout)["damaged_messages"]
    assert (message["destination"], message["damage"]["file"]) == ("/queue/jobs", str(path))
    assert message["id"].encode() in stowlog("repair", data, "--dry-run").stdout
    assert contents(data) == before

    report = json.loads(stowlog("repair", data, "--json").stdout)
    assert report["lost"] == [{"destination": "/queue/jobs", "messages": 1, "ids": [message["id"]]}]
    assert (report["kept_messages"], report["repeats"]) == (2, [])
    assert (data / "damaged/1" / path.name).read_bytes() == damaged
    stowlog("verify", data)
    assert stowlog("receive", "/queue/jobs", "--data", data).stdout == b"first\nthird\n"


def test_a_lost_head_is_refused_and_then_repaired(data):
    (data / "journal/head").unlink()
    assert b"stowlog repair" in stowlog("receive", "/queue/jobs", "--data", data, status=1).stderr
    stowlog("repair", data)
    assert stowlog("receive", "/queue/jobs", "--data", data).stdout == b"first\nthe second job\nthird\n"


@pytest.mark.parametrize("command", ["verify", "repair"])
def test_what_is_not_a_store_is_not_made_one(command, tmp_path):
    assert b"not a stowlog store" in stowlog(command, tmp_path / "typo", status=1).stderr
    assert b"not a stowlog store" in stowlog(command, tmp_path, status=1).stderr
    assert not any(tmp_path.iterdir())
