"""A store whose disk something else has filled can still be started and drained."""

import shutil
import signal

import pytest

from harness import eventually, stowlog

from .volume import mounted

LINES = b"".join(b"%06d %s\n" % (number, b"x" * 1000) for number in range(20_000))


@pytest.mark.parametrize("kind, size_mib", [("ext4", 96), ("xfs", 320), ("btrfs", 320), ("fuse", 96)])
def test_it_starts_gives_everything_back_and_takes_sends_again(kind, size_mib):
    with mounted(kind, size_mib) as volume:
        broker = volume.broker()
        stowlog("send", "/queue/backlog", "--broker", broker.address, input=LINES)
        volume.fill()
        broker.stop(signal.SIGKILL)
        volume.fill()

        broker = volume.broker()
        there = ("/queue/backlog", "--broker", broker.address)
        assert stowlog("receive", *there).stdout == LINES
        eventually(lambda: stowlog("send", *there, input=b"again\n"), AssertionError)
        assert stowlog("receive", *there).stdout == b"again\n"
        assert broker.stop() == 0
        stowlog("verify", broker.data)


@pytest.mark.parametrize("is_copy", [False, True])
def test_a_store_whose_segments_have_been_reused_drains_on_a_full_btrfs(is_copy):
    """Btrfs needs new space to overwrite a block, unless the file was made to say otherwise, which a copy was not."""
    with mounted("btrfs", 400) as volume:
        store = volume.home / "original" if is_copy else volume.data
        for command in ("send", "receive", "send"):
            stowlog(command, "/queue/backlog", "--data", store, input=LINES)
        if is_copy:
            shutil.copytree(store, volume.data)
        volume.fill()
        for expected in (LINES, b""):
            assert stowlog("receive", "/queue/backlog", "--data", volume.data).stdout == expected
        stowlog("verify", volume.data)
