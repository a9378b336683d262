from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mltune.core.exceptions import SpecKeyError
from mltune.tuning.space import Space

CONDITIONAL = {
    "kind": {"choice": [{"name": "a", "size": {"int": [1, 3]}}, {"name": "b"}]},
    "rate": {"log": [1e-3, 10]},
}


@pytest.mark.parametrize(
    ("node", "probabilities"),
    [
        ({"int": [1, 2]}, [0.5, 0.5]),
        ({"log_int": [1, 4]}, np.diff(np.log([0.5, 1.5, 2.5, 3.5, 4.5])) / np.log(9)),
    ],
)
def test_integer_covers_half_a_step_in_both_directions(node, probabilities):
    space = Space(node)
    coordinates = np.random.default_rng(0).random((8000, 1))
    counts = Counter(space.to_config(space.to_point(coordinate)) for coordinate in coordinates)
    assert [counts[k + 1] / 8000 for k in range(len(probabilities))] == pytest.approx(
        probabilities, abs=0.015
    )


def test_grid_skips_inactive_keys_and_includes_both_bounds():
    space = Space(CONDITIONAL)
    configs = [space.to_config(point) for point in space.iter_grid(5)]
    assert len(configs) == space.count_configs(5) == len({repr(config) for config in configs}) == 20
    assert sorted({config["rate"] for config in configs}) == [0.001, 0.01, 0.1, 1, 10]
    assert space.get_tuned_values(configs[-1]) == {"kind.name": "b", "kind.size": None, "rate": 10}


@given(st.lists(st.floats(0, 1), min_size=3, max_size=3))
def test_point_round_trips_through_coordinates_and_config(coordinates):
    space = Space(CONDITIONAL)
    point = space.to_point(coordinates)
    assert (
        space.to_point(space.to_coordinates(point))
        == space.find_nearest_point(space.to_config(point))
        == point
    )


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ({"int": [16, 64], "step": 16}, [16, 32, 48, 64]),
        ({"uniform": [-0.3, 0.1], "step": 0.1}, [-0.3, -0.2, -0.1, 0.0, 0.1]),
    ],
)
def test_stepped_range_is_sampled_uniformly(node, expected):
    space = Space(node)
    coordinates = (np.arange(200)[:, None] + 0.5) / 200
    counts = Counter(space.to_config(space.to_point(coordinate)) for coordinate in coordinates)
    assert repr(sorted(counts)) == repr(expected)
    assert set(counts.values()) == {200 // len(expected)}
    assert space.count_configs() == len(expected)
    assert [space.to_config(point) for point in space.iter_grid(9)] == expected
    assert {space.to_config(point) for point in space.iter_grid(3)} < set(expected)


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ({"int": [1, 100], "step": 10}, "End the range at 91 or 101"),
        ({"int": [1, 4], "step": 1.5}, "positive integer"),
        ({"uniform": [0, 1], "step": 0}, "positive number"),
        ({"log": [1, 4], "step": 1}, "`step` requires"),
        ({"log": [1, 4], "default": 5}, "not in"),
        ({"int": [0, 4], "step": 2, "default": 3}, "not in"),
        ({"choice": ["a", "b"], "default": "c"}, "one option"),
        ({"log": [1, 4], "defualt": 2}, "Did you mean `default`"),
    ],
)
def test_invalid_step_or_default_is_rejected(node, expected):
    with pytest.raises(SpecKeyError, match=expected):
        Space({"x": node})


def test_default_selects_a_nested_option_and_a_plain_mapping_is_no_range():
    kind = CONDITIONAL["kind"] | {"default": {"name": "a"}}
    space = Space({"kind": kind, "logging": {"log": True, "step": 5}})
    expected = {"kind": {"name": "a", "size": 2}, "logging": {"log": True, "step": 5}}
    assert space.to_config(space.build_point({})) == expected
