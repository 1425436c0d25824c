"""Large messages wait for socket memory before they are read, however many are wanted at once."""

from concurrent.futures import ThreadPoolExecutor

import pytest

MIB = 1 << 20
BODY_MIB, COUNT = 20, 20
MEMORY_MIB, SOCKET_MIB = 16, 128


def receive(raw, destination, count):
    raw.frame("SUBSCRIBE", "id:1", f"destination:{destination}", f"stowlog.max-messages:{count}")
    return [len(raw.expect("MESSAGE")[1]) for _ in range(count)]


@pytest.mark.parametrize("shape", ["many consumers", "one wildcard"])
def test_memory_stays_within_the_budgets_and_one_message(start, shape):
    bus, body = start("--memory", f"{MEMORY_MIB}MiB"), bytes(BODY_MIB * MIB)
    most_mib = bus.broker.peak_memory_mib() + MEMORY_MIB + SOCKET_MIB + BODY_MIB
    queues = [f"/queue/big.{number if shape == 'one wildcard' else 0}" for number in range(COUNT)]
    raw = bus.raw().login()
    for queue in queues:
        raw.frame("SEND", f"destination:{queue}", f"content-length:{len(body)}", "receipt:1", body=body)
        raw.expect("RECEIPT")
    bus.crash()
    wanted = [("/queue/big.*", COUNT)] if shape == "one wildcard" else [(queue, 1) for queue in queues]
    with ThreadPoolExecutor(COUNT) as pool:
        receiving = [pool.submit(receive, bus.raw().login(), *each) for each in wanted]
        assert [size for future in receiving for size in future.result()] == [len(body)] * COUNT
    assert bus.broker.peak_memory_mib() < most_mib
