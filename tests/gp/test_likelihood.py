import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from mltune.gp.kernels import KERNELS, matern52
from mltune.gp.likelihood import MarginalLikelihood

rng = np.random.default_rng(0)
X = rng.random((25, 4))


@pytest.mark.parametrize("name", KERNELS)
def test_gradient_matches_finite_differences(name):
    targets = np.column_stack([np.sin(5 * X[:, 0]), np.sin(5.2 * X[:, 0])])
    bases = [X, X**2]
    likelihood = MarginalLikelihood(
        KERNELS[name], X, np.array([0, 1, 2, 2]), targets, np.array([0, 1.0]), bases
    )
    log_parameters = np.log([0.5, 1, 2, 0.05, 0.3, 0.7])
    slopes = [
        approx_fprime(log_parameters, lambda point: likelihood.evaluate(point)[0], h)
        for h in (2e-3, -2e-3)
    ]
    expected = np.mean(slopes, 0)
    np.testing.assert_allclose(likelihood.evaluate(log_parameters)[1], expected, atol=1e-3)


def test_likelihood_matches_scikit_learn():
    y = np.sin(5 * X[:, 0])
    scales = [0.5, 1, 2, 3]
    value, _, _, signals = MarginalLikelihood(matern52, X, np.arange(4), y[:, None]).evaluate(
        np.log([*scales, 0.1])
    )
    kernel = float(signals[0]) * (kernels.Matern(scales, nu=2.5) + kernels.WhiteKernel(0.1))
    reference = GaussianProcessRegressor(kernel, optimizer=None).fit(X, y)
    assert -value - 12.5 * (1 + np.log(2 * np.pi)) == pytest.approx(
        reference.log_marginal_likelihood()
    )


def test_fit_recovers_relevant_dimension_and_noise():
    x = rng.random((150, 3))
    y = np.sin(6 * x[:, 0]) + rng.normal(0, 0.1, 150)
    likelihood = MarginalLikelihood(matern52, x, np.arange(3), y[:, None])
    parameters, _ = likelihood.fit(
        np.array([0.5, 0.5, 0.5, 0.01]), np.array([1.5, 1.5, 1.5, 3]), 60
    )
    assert parameters.scales[1:].min() > 5 * parameters.scales[0]
    assert np.sqrt(parameters.signal * parameters.noise) == pytest.approx(0.1, rel=0.2)
