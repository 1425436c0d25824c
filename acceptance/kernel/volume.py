"""A file system in an image file, whose power can be cut."""

import contextlib
import errno
import fcntl
import os
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import Broker, eventually

SHUTDOWN = 0x8004587D  # EXT4_IOC_SHUTDOWN and XFS_IOC_GOINGDOWN
NO_LOG_FLUSH = 2
MKFS = {"ext4": ["mkfs.ext4", "-q", "-b4096", "-m0"], "xfs": ["mkfs.xfs", "-q"]}
MIB = 1 << 20


class Volume:
    """`kind` is a file system, then perhaps a comma and mount options."""

    def __init__(self, home: Path, kind: str, size_mib: int) -> None:
        self.home, self.image, self.root = home, home / "image", home / "mount"
        name, *self.options = kind.split(",")
        self.root.mkdir()
        self.image.touch()
        os.truncate(self.image, size_mib * MIB)
        subprocess.run([*MKFS[name], self.image], check=True)
        self.brokers: list[Broker] = []
        self.is_mounted = False

    def mount(self) -> None:
        subprocess.run(["mount", "-o", ",".join(["loop", *self.options]), self.image, self.root], check=True)
        self.is_mounted = True

    def unmount(self) -> None:
        """The rings of a killed process keep its files open for a moment. The loop device goes with the mount."""
        if self.is_mounted:
            eventually(lambda: subprocess.run(["umount", self.root], capture_output=True).returncode == 0)
            self.is_mounted = False

    def broker(self, *flags: str, config: str = "") -> Broker:
        """A broker with its data here, and its log outside."""
        broker = Broker(self.home, *flags, config=config)
        broker.data = self.root / "data"
        self.brokers.append(broker)
        broker.start()
        return broker

    def cut_power(self) -> None:
        """Drops the page cache's dirty data and the file system's uncommitted log, and fails all further I/O."""
        assert self.root.is_mount()
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.ioctl(descriptor, SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
        finally:
            os.close(descriptor)

    def fill(self) -> Path:
        """Takes every free block with one file."""
        filler = self.root / "filler"
        with filler.open("ab", buffering=0) as file:
            for step in (16 * MIB, MIB, 65536, 4096):
                try:
                    while True:
                        os.posix_fallocate(file.fileno(), filler.stat().st_size, step)
                except OSError as error:
                    assert error.errno == errno.ENOSPC
            os.fsync(file.fileno())
        return filler


@contextlib.contextmanager
def mounted(kind: str, size_mib: int = 320) -> Iterator[Volume]:
    """XFS needs 300 MB."""
    with tempfile.TemporaryDirectory(prefix="stowlog-", dir="/var/tmp") as home:
        volume = Volume(Path(home), kind, size_mib)
        try:
            volume.mount()
            yield volume
        finally:
            for broker in volume.brokers:
                broker.process.kill()
                broker.process.wait()
            volume.unmount()
        assert not any("panicked" in broker.log() for broker in volume.brokers)
