"""What a file system says of its blocks does not decide the format, so a store opens wherever it is copied."""

import subprocess

import pytest

from harness import stowlog

from .volume import mounted

LINES = b"".join(b"%d\n" % number for number in range(30_000))


def test_a_store_moves_between_block_sizes_and_survives_a_reflink(tmp_path):
    """XFS asks for a larger alignment once a file shares its blocks with a copy."""
    try:
        with mounted("xfs-16k", 512) as volume:
            born_here, visitor = volume.data, tmp_path / "visitor"
            for store in (born_here, visitor):
                stowlog("send", "/queue/a", "--data", store, input=LINES)
            copies = {born_here: volume.root / "reflink", visitor: volume.root / "arrived"}
            for source, copy in [*copies.items(), (born_here, tmp_path / "departed")]:
                subprocess.run(["cp", "-r", "--reflink=auto", source, copy], check=True)
            for store in (born_here, *copies.values(), tmp_path / "departed"):
                stowlog("send", "/queue/a", "--data", store, input=b"more\n")
                stowlog("verify", store)
                assert stowlog("receive", "/queue/a", "--data", store).stdout == LINES + b"more\n"
    except subprocess.CalledProcessError as error:
        if error.cmd[0] != "mount":
            raise
        pytest.skip("blocks larger than a page need Linux 6.12")
