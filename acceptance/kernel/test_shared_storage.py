"""Two mounts of one directory stand for two machines. Only one broker serves, and the other takes over."""

import signal

import pytest

from harness import Raw, eventually, stowlog

from .ledger import Ledger
from .volume import mounted


def primary_and_standby(volume, passes_locks):
    primary = volume.launch(volume.mount_again("first", passes_locks) / "data")
    primary.await_port()
    standby = volume.launch(volume.mount_again("second", passes_locks) / "data", "--standby")
    standby.await_log("standing by|listening")
    assert "listening" not in standby.log()
    return primary, standby


# A mount may keep its locks to itself, as sshfs and virtiofs do by default.
@pytest.mark.parametrize("passes_locks", [True, False])
def test_a_standby_waits_and_then_has_all_that_was_confirmed(passes_locks):
    ledger = Ledger()
    with mounted("ext4") as volume:
        primary, standby = primary_and_standby(volume, passes_locks)
        assert b"in use" in stowlog("verify", standby.data, status=1).stderr
        with ledger.working(primary.port):
            eventually(lambda: len(ledger.confirmed) >= 1000)
            assert "listening" not in standby.log()
            primary.stop(signal.SIGKILL)
        standby.await_port()
        assert ledger.audit(standby.port) == []


def test_a_primary_that_was_paused_and_replaced_confirms_nothing_more():
    with mounted("ext4") as volume:
        primary, standby = primary_and_standby(volume, passes_locks=False)
        stowlog("send", "/queue/a", "--broker", primary.address, input=b"before\n")
        link = Raw(primary.port).login()
        primary.process.send_signal(signal.SIGSTOP)
        standby.await_port()
        stowlog("send", "/queue/a", "--broker", standby.address, input=b"after\n")
        link.frame("SEND", "destination:/queue/a", "receipt:1", body=b"stale")
        primary.process.send_signal(signal.SIGCONT)
        eventually(lambda: "the lock is lost" in primary.log())
        assert b"RECEIPT" not in link.socket.recv(4096)
        link.drop()

        assert standby.stop() == 0
        assert stowlog("receive", "/queue/a", "--data", standby.data).stdout == b"before\nafter\n"
