"""From default plan to run, on benches in plain numpy with random flaws. `validation.flawed` counts many more."""

import pytest

from support.flawed_benches import FlawedBench
from validation.flawed import outcome


@pytest.mark.parametrize("seed", range(6))
def test_the_prediction_holds(seed):
    found = outcome(FlawedBench(seed), kind=2)
    assert not found.wrong
    assert found.high - found.low < 8
