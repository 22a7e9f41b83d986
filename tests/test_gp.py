import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

from napari_fewshot import FewShotError
from napari_fewshot.gp import GaussianProcess
from napari_fewshot.linalg import dot_rows

PROCESS = GaussianProcess(length=1.7, scale=1.3, noise=0.1)
KERNEL = ConstantKernel(1.3**2) * RBF(1.7)


def normal(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def reference(points, targets):
    return GaussianProcessRegressor(KERNEL, alpha=0.1, optimizer=None).fit(points.double(), targets.double())


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("offset", [0, 1000])
def test_posterior_matches_scikit_learn(sparse, offset):
    points, targets, queries = normal(80, 7) + offset, normal(80, 2, seed=1), normal(30, 7, seed=2) + offset
    posterior = PROCESS.condition(points, targets, points if sparse else None)
    mean, deviation = reference(points, targets).predict(queries.double(), return_std=True)
    np.testing.assert_allclose(posterior.mean(queries), mean, atol=5e-3 if sparse else 2e-4)
    np.testing.assert_allclose(posterior.variance(queries), deviation[:, 0] ** 2, atol=2e-3 if sparse else 2e-5)


def test_sparse_posterior_matches_the_projected_process():
    points, queries = normal(5000, 4), normal(30, 4, seed=2)
    targets, inducing = points[:, :1].sin(), points[:40]
    posterior = PROCESS.condition(points, targets, inducing)
    x, z, q = (part.double().numpy() for part in (points, inducing, queries))
    prior = KERNEL(z) + 1e-4 * 1.3**2 * np.eye(40)
    inner = np.linalg.inv(prior + KERNEL(z, x) @ KERNEL(x, z) / 0.1)
    mean = KERNEL(q, z) @ inner @ KERNEL(z, x) @ targets.numpy() / 0.1
    covariance = KERNEL(q) - KERNEL(q, z) @ (np.linalg.inv(prior) - inner) @ KERNEL(z, q)
    np.testing.assert_allclose(posterior.mean(queries), mean, atol=2e-3)
    np.testing.assert_allclose(posterior.variance(queries), covariance.diagonal(), atol=2e-3)


def test_local_covariance_is_the_full_covariance_around_each_point():
    points, targets, grid = normal(40, 3), normal(40, seed=1), normal(1, 4, 6, 3, seed=2)
    local = PROCESS.condition(points, targets[:, None]).local_covariance(grid, 5).reshape(4, 6, 5, 5)
    full = reference(points, targets).predict(grid.reshape(-1, 3).double(), return_cov=True)[1].reshape(4, 6, 4, 6)
    for y, x in np.ndindex(4, 6):
        np.testing.assert_allclose(local[y, x], np.pad(full[y, x], 2)[y : y + 5, x : x + 5], atol=2e-5)


@pytest.mark.parametrize("sparse", [False, True])
def test_gradients_match_finite_differences(sparse):
    shapes = [(9, 2), (9, 1), (1, 2, 3, 2)]
    inputs = [normal(*shape, seed=seed, dtype=torch.float64).requires_grad_() for seed, shape in enumerate(shapes)]

    def moments(points, targets, grid):
        posterior = PROCESS.condition(points, targets, points[:4] if sparse else None)
        return posterior.mean(grid), posterior.variance(grid), posterior.local_covariance(grid, 3)

    assert torch.autograd.gradcheck(moments, inputs)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("noise", [0.1, 1e-8])
def test_duplicate_points_are_stable_in_float32(sparse, noise):
    distinct, values = normal(5, 8) * 3, torch.arange(5.0)[:, None]
    points = distinct.repeat(120, 1).requires_grad_()
    posterior = GaussianProcess(noise=noise).condition(points, values.repeat(120, 1), points[:200] if sparse else None)
    mean, variance = posterior.mean(distinct), posterior.variance(distinct)
    np.testing.assert_allclose(mean.detach(), values, atol=0.02)
    assert ((variance >= 0) & (variance < 0.02)).all()
    (mean.sum() + variance.sum()).backward()
    assert points.grad.isfinite().all()


def test_no_observations_give_the_prior():
    posterior = PROCESS.condition(torch.zeros(0, 3), torch.zeros(0, 2))
    assert posterior.mean(normal(4, 3)).tolist() == [[0, 0]] * 4
    np.testing.assert_allclose(posterior.variance(normal(4, 3)), 1.3**2)


def test_points_that_are_not_finite_are_refused():
    with pytest.raises(FewShotError, match="not finite"):
        PROCESS.condition(torch.full((3, 2), torch.nan), torch.zeros(3, 1))


def test_large_products_equal_matmul():
    a, b = normal(30, 40, 200), normal(300, 200, seed=1)
    np.testing.assert_allclose(dot_rows(a, b), a @ b.T, atol=1e-4)
