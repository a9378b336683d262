from collections import Counter

import numpy as np
from scipy import stats

from mltune.engine.shuffle import shuffle_rows


def test_permutations_are_uniform_over_epochs_and_seeds():
    for keys in ([(0, n) for n in range(2400)], [(n, 0) for n in range(2400)]):
        counts = Counter(tuple(shuffle_rows(4, *key)) for key in keys)
        assert len(counts) == 24 and all(sorted(order) == [0, 1, 2, 3] for order in counts)
        assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_long_permutations_are_reproducible_and_uncorrelated():
    orders = [np.arange(10_000), *(shuffle_rows(10_000, *key) for key in [(0, 0), (0, 1), (1, 0)])]
    assert (np.sort(orders) == orders[0]).all()
    np.testing.assert_allclose(np.corrcoef(orders), np.eye(4), atol=0.04)
    np.testing.assert_array_equal(orders[2], shuffle_rows(10_000, 0, 1))
