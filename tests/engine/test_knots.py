import numpy as np
import pytest

from mltune.engine.knots import Positions


@pytest.mark.parametrize("count", [2, 3, 4, 7, 65])
def test_positions_match_numpy_and_stay_below_the_last_knot(count):
    rng = np.random.default_rng(count)
    knots = np.sort(rng.normal(size=count))
    values = np.concatenate([knots, rng.normal(0, 2, 500), [np.nan, -1e30, 1e30]])
    expected = np.interp(np.nan_to_num(values, nan=0.25), knots, np.arange(count))
    [actual] = Positions([np.empty(0), knots], np.array([9, 0.25]))(np.array([-values, values]))
    np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=1e-12)
    assert actual.astype(np.float32).max() < count - 1
