"""At a limit on threads, as a container's limit on processes is, io_uring cannot start its own. Work goes on."""

import shutil
import time
from pathlib import Path

from harness import eventually

from .ledger import Ledger
from .volume import mounted

UNUSED_USER = 61_613
# The limit does not bind root. The capability only lets the user reach the binary, wherever it was built.
AS_USER = [
    shutil.which("setpriv"),
    f"--reuid={UNUSED_USER}",
    "--inh-caps=+dac_override",
    "--ambient-caps=+dac_override",
]


def test_sends_are_confirmed_and_the_broker_stops_when_asked():
    ledger = Ledger()
    with mounted("xfs") as volume:
        limit = ["prlimit", f"--nproc={threads_when_idle(volume)}"]
        broker = volume.launch(volume.data, "--io", "uring", "--memory", "16MiB", launcher=[*limit, *AS_USER])
        broker.await_port()
        with ledger.working(broker.port):
            eventually(lambda: len(ledger.confirmed) >= 3000)
            # The broker's periodic work must need no new thread either.
            time.sleep(1.2)
            assert broker.stop() == 0
        assert ledger.audit(volume.broker().port) == []


def threads_when_idle(volume):
    broker = volume.launch(volume.root / "probe", "--io", "uring", launcher=AS_USER)
    broker.await_port()
    names = [(task / "comm").read_text() for task in Path(f"/proc/{broker.process.pid}/task").iterdir()]
    assert broker.stop() == 0
    return sum(not name.startswith("iou-") for name in names)
