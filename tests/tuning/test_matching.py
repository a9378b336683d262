import numpy as np
import pytest

import mltune
from mltune.core.exceptions import SpecKeyError
from mltune.tuning.matching import find_first_points
from mltune.tuning.space import Space
from tests.support import prepare_spec

SPACE = {
    "layers": [{"int": [4, 128]}, {"int": [4, 128]}],
    "optimizer": {"choice": [{"type": "Adam"}, {"type": "RMSprop", "decay": {"uniform": [0, 1]}}]},
    "flag": {"choice": [1, True, None]},
    "rate": {"log": [1e-5, 1], "default": 3e-4},
}


def test_first_config_is_reproduced_exactly_and_completed_with_defaults():
    config = {"layers": [128, 8], "optimizer": {"type": "RMSprop", "decay": 1 / 3}, "flag": True}
    space = Space(SPACE)
    (point,) = find_first_points(space, [config | {"layers": [np.int64(128), 8]}])
    assert repr(space.to_config(point)) == repr(config | {"rate": 3e-4})


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"rat": 0.1}, "`rat` is not a key of the space. Did you mean `rate`"),
        ({"rate": 2}, "`rate` is 2, which is not in"),
        ({"layers": [8.5, 8]}, "`layers.0` is 8.5"),
        ({"layers": [8]}, r"`layers` is \[8\]"),
        ({"optimizer": {"type": "rmsprop"}}, "`optimizer` is"),
        ({"optimizer": {"type": "RMSprop", "decay": 3}}, "`optimizer.decay` is 3"),
    ],
)
def test_first_config_outside_the_space_is_rejected(config, expected):
    with pytest.raises(SpecKeyError, match=f"in entry 2, {expected}"):
        find_first_points(Space(SPACE), [{}, config])


@pytest.mark.parametrize("strategy", ["random", "grid", "bayes"])
def test_every_sampler_runs_first_configs(strategy):
    space = {"x": {"uniform": [0, 1]}}
    result = mltune.minimize(lambda config: config["x"], space, strategy, 2, first=[{"x": 0.123}])
    assert result.trials.set_index("trial")["x"][1] == 0.123


def test_table_rejects_first_config_outside_the_space():
    model = {"type": "linear", "l2": {"uniform": [0, 1]}}
    search = {"trials": 2, "first": [{"model": {"l2": 5}}]}
    with pytest.raises(mltune.InputError, match=r"`model\.l2` is 5"):
        mltune.tune(prepare_spec(model=model, search=search))
