"""A name never points at a destination that has been deleted."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from harness import STOWLOG, Web, eventually

QUEUE = "/queue/doomed"


def test_a_queue_that_is_deleted_under_saturation_can_be_used_again(start):
    bus = start("--memory", "16MiB", http="127.0.0.1:0")
    web, senders = Web(bus.broker), [[bus.raw().login() for _ in range(10)] for _ in range(6)]
    load = ["--workload", "send", "--connections", "6", "--window", "64", "--size", "256KiB", "--seconds", "60"]
    command = [STOWLOG, "bench", "broker", "--broker", bus.broker.address, *load]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as producers, ThreadPoolExecutor() as pool:
        try:
            eventually(lambda: web.depths().get("stowlog-bench"))
            for idle in senders:
                bus.send(QUEUE, "before")
                deleting = pool.submit(web.post, "delete", destination=QUEUE)
                # A connection with no write in flight is read at once, while the delete waits behind the load.
                for raw in idle:
                    raw.frame("SEND", f"destination:{QUEUE}")
                    time.sleep(0.001)
                deleting.result().json()
                bus.send(QUEUE, "after")
        finally:
            producers.kill()
    assert "after" in [message.text for message in bus.drain(QUEUE)]
