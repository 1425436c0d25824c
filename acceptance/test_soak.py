"""A few seconds of the soak pass, and its checks catch what they are for."""

import shutil
import signal

import pytest

from kernel.ledger import body
from soak.account import Account
from soak.levels import GAUGES, judge
from soak.lives import Soak
from soak.traffic import CONFIG


@pytest.fixture
def soak(start):
    return Soak(start(config=CONFIG, http="127.0.0.1:0").broker)


def test_the_ledger_balances_across_kills(soak):
    for seconds in (0.7, 3, 0.3):
        soak.live(seconds)
    soak.audit()
    assert soak.faults == []


def test_a_broker_that_forgets_its_last_life_fails_the_audit(soak):
    broker = soak.broker
    broker.stop(signal.SIGTERM)
    earlier = shutil.copytree(broker.data, broker.home / "earlier")
    broker.start()
    soak.live(1.5)
    broker.stop(signal.SIGKILL)
    shutil.rmtree(broker.data)
    earlier.rename(broker.data)
    broker.start()
    soak.audit()
    assert any("came back" in fault or "lost" in fault for fault in soak.faults)


@pytest.mark.parametrize(
    ("headers", "content", "fault"),
    [
        ({"number": "1"}, body(1), "again without a flag"),
        ({"number": "2"}, body(3), "damaged"),
        ({"number": "2", "due": str(1 << 50)}, body(2), "early"),
        ({"number": "3"}, body(3), "never sent"),
    ],
    ids=["repeated", "damaged", "early", "unknown"],
)
def test_a_wrong_delivery_is_a_fault(headers, content, fault):
    account = Account("queue")
    account.sending([1, 2])
    account.acknowledging({"number": "1"}, body(1))
    with pytest.raises(AssertionError, match=fault):
        account.acknowledging(headers, content)


def test_a_confirmed_message_that_never_comes_is_a_fault():
    account = Account("queue")
    account.sending([1, 2])
    account.sent([2])
    assert account.faults() == ["queue: 1 lost, such as 2"]


def test_growth_is_a_fault_within_a_life_and_across_lives():
    def life(values):
        return [{gauge.series: [value] for gauge in GAUGES} for value in values]

    level = life([100] * 8)
    assert judge(level, level)[1] == []
    assert len(judge(life([1000] * 8), life([100] * 6 + [1000] * 2))[1]) == len(GAUGES)
    assert len(judge(level, life([1000] * 8))[1]) == len(GAUGES)
