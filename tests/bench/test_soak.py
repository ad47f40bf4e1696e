import pytest

from bench.soak import trial


@pytest.mark.parametrize("interface", ["wsgi", "asgi"])
def test_a_short_soak_finds_no_fault(interface):
    record = trial.run(trial.Plan(interface, seconds=8, seed=1, rate=500, pause=0.4, acts=trial.DISRUPTIONS))
    assert record.faults == []
    assert record.answered and record.jobs and record.kills
    assert record.counts["good-reload"] and record.counts["bad-reload"]
