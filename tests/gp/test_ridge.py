import numpy as np
import pytest
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge

from mltune.gp.cholesky import compute_inverse_factor
from mltune.gp.kernels import laplace, rbf
from mltune.gp.ridge import assign_blocks, bisect, compute_gradient_outer_product, fit_ridge

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
X_NEW = rng.normal(size=(9, 3))
WEIGHTS = rng.uniform(0.5, 2, 60)
Y = np.column_stack([np.sin(X[:, 0]), X[:, 1] * X[:, 0]])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_inverse_factor_matches_numpy(dtype):
    covariance = X @ X.T + np.eye(60)
    expected = np.linalg.inv(np.linalg.cholesky(covariance))
    np.testing.assert_allclose(
        compute_inverse_factor(covariance.astype(dtype)), expected, atol=1e-5
    )


def test_singular_matrix_gets_jitter_and_indefinite_matrix_raises():
    assert np.isfinite(compute_inverse_factor(np.ones((4, 4)))).all()
    with pytest.raises(np.linalg.LinAlgError):
        compute_inverse_factor(np.array([[1.0, 9], [9, 1]]))


@pytest.mark.parametrize("count", [7, 60])
def test_ridge_and_leave_one_out_predictions_match_scikit_learn(count, monkeypatch):
    monkeypatch.setattr(
        "mltune.gp.ridge._split_rows", lambda rows, _: [slice(0, 25), slice(25, 99)]
    )
    ridge, leave_one_out = fit_ridge(laplace, X, Y, 0.1 / WEIGHTS, count)

    def predict_reference(rows, points):
        model = KernelRidge(0.1, kernel="precomputed")
        kernel = Matern(nu=0.5)
        model.fit(kernel(X[rows]), Y[rows] - ridge.mean, WEIGHTS[rows])
        return model.predict(kernel(points, X[rows])) + ridge.mean

    np.testing.assert_allclose(
        ridge.predict(laplace, X_NEW), predict_reference(slice(None), X_NEW), atol=1e-6
    )
    expected = [
        predict_reference(np.arange(60) != row, X[[row]])[0] for row in range(60 - count, 60)
    ]
    np.testing.assert_allclose(leave_one_out, expected, atol=1e-6)


@pytest.mark.parametrize("projection", [np.array([1, 0.5, 0.2]), rng.normal(size=(3, 3)) / 2])
def test_gradient_outer_products_match_finite_differences(projection):
    matrix = np.diag(projection) if projection.ndim == 1 else projection
    ridge = fit_ridge(rbf, X @ matrix, Y, np.full(60, 0.1))[0]
    perturbed = [ridge.predict(rbf, (X + step) @ matrix) for step in 1e-6 * np.eye(3)]
    derivatives = ((perturbed - ridge.predict(rbf, X @ matrix)) / 1e-6).reshape(3, -1)
    actual = compute_gradient_outer_product(rbf, ridge, projection, full=True)
    np.testing.assert_allclose(4 * actual, derivatives @ derivatives.T, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(
        compute_gradient_outer_product(rbf, ridge, projection, full=False), actual.diagonal()
    )


@pytest.mark.parametrize("rows", [10, 11, 57, 60])
def test_rows_by_block_matches_bisect(rows):
    planes, blocks = bisect(X[:rows], 10, lambda: None)
    assert max(map(len, blocks)) <= 10
    actual = assign_blocks(X[:rows], planes)
    assert [sorted(block) for block in blocks] == [list(actual[n]) for n in range(len(actual))]
