"""Gaussian-process regression with a squared-exponential kernel and a zero prior mean.

With observations (X, Y) and noise variance σ², the posterior at x is

    mean(x)   = k(x, X) (K + σ²I)⁻¹ Y
    cov(x, z) = k(x, z) - k(x, X) (K + σ²I)⁻¹ k(X, z)

The sparse form (the projected process) replaces K by its Nyström approximation on inducing
points. Both reduce to the three tensors of `Posterior`, and everything is differentiable.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.linalg import cholesky, dot_rows, inverse_cholesky

# Inducing points may coincide, and have no noise term to keep their kernel matrix invertible.
_INDUCING_RIDGE = 1e-4
# Rows at a time, so that a block of the kernel matrix stays in the processor's cache.
_CPU_BLOCK, _GPU_BLOCK = 2048, 65536


@dataclass(frozen=True)
class GaussianProcess:
    """The prior: k(a, b) = scale² exp(-|a - b|² / (2 length²)), observed with variance `noise`."""

    length: float = 1.0
    scale: float = 1.0
    noise: float = 0.05

    def kernel(self, a: Tensor, b: Tensor) -> Tensor:
        """Covariances (N, M) between points (N, D) and (M, D)."""
        # Centring keeps |a|² + |b|² - 2 a·b from cancelling when points are far from the origin.
        centre = b.detach().sum(0) / max(1, len(b))
        a, b = (a - centre) / self.length, (b - centre) / self.length
        half_a, half_b = (x.square().sum(1, keepdim=True) / -2 for x in (a, b))
        # Two more columns let a single product give the whole exponent.
        a = torch.cat([a, half_a, torch.ones_like(half_a)], 1)
        b = torch.cat([b, torch.ones_like(half_b), half_b], 1)
        # The floor avoids subnormal numbers, on which processors are very slow.
        correlation = dot_rows(a, b).clamp_(-30, 0).exp_()
        return correlation if self.scale == 1 else correlation * self.scale**2

    def condition(self, points: Tensor, targets: Tensor, inducing: Tensor | None = None) -> "Posterior":
        """Observe `targets` (N, T) at `points` (N, D): exactly, or through `inducing` points (M, D)."""
        if inducing is None:
            root = inverse_cholesky(self.kernel(points, points), self.noise)
            return Posterior(self, points, root.T @ (root @ targets), root)
        whiten = inverse_cholesky(self.kernel(inducing, inducing), _INDUCING_RIDGE * self.scale**2)
        gram, moment = torch.zeros_like(whiten), targets.new_zeros(len(inducing), targets.shape[1])
        for x, y in zip(_blocks(points), _blocks(targets), strict=True):
            basis = dot_rows(whiten, self.kernel(x, inducing))
            gram, moment = gram + dot_rows(basis, basis), moment + basis @ y
        # A noise below the rounding error of the sum cannot be told from none.
        noise = max(self.noise, 16 * torch.finfo(gram.dtype).eps * len(points) * self.scale**2)
        inner = inverse_cholesky(gram, noise)
        inverse = dot_rows(inner.T, inner.T)
        explained = torch.diag(torch.ones_like(inverse[0])) - noise * inverse
        weights = whiten.T @ (inner.T @ (inner @ moment))
        return Posterior(self, inducing, weights, dot_rows(cholesky(explained).T, whiten.T))


@dataclass(frozen=True)
class Posterior:
    """mean(x) = k(x, basis) weights, and cov(x, z) = k(x, z) - (root k(basis, x)) · (root k(basis, z))."""

    prior: GaussianProcess
    basis: Tensor  # (M, D)
    weights: Tensor  # (M, T)
    root: Tensor  # (M, M)

    def mean(self, points: Tensor) -> Tensor:
        """The mean (..., T) at points (..., D)."""
        weights = self.weights.T.contiguous()
        parts = [dot_rows(self.prior.kernel(x, self.basis), weights) for x in _blocks(points)]
        return torch.cat(parts).unflatten(0, points.shape[:-1])

    def look_closer(self, rough: Tensor, points: Callable[[Tensor], Tensor], faint: float) -> Tensor:
        """Put the exact mean into a `rough` one (..., T) wherever that is over `faint`. `points` takes flat indices."""
        means = rough.view(-1, rough.shape[-1])
        for rows in filter(len, (means.amax(1) > faint).nonzero()[:, 0].split(8 * _block(rough))):
            means[rows] = self.mean(points(rows))
        return rough

    def variance(self, points: Tensor) -> Tensor:
        """The variance (...) of the noise-free function at points (..., D)."""
        explained = torch.cat([self._projected(x).square().sum(1) for x in _blocks(points)])
        return (self.prior.scale**2 - explained).clamp(min=0).reshape(points.shape[:-1])

    def local_covariance(self, grid: Tensor, size: int) -> Tensor:
        """Each point's covariance with its size x size neighbours, row by row; 0 beyond the edge.

        `grid` is (B, H, W, D) and the result (B, H, W, size²).
        """
        grid_shape = grid.shape[:-1]
        projected = self._projected(grid.flatten(0, -2)).unflatten(0, grid_shape)
        scaled = (grid - grid.detach().mean((0, 1, 2))) / self.prior.length
        half, one = scaled.square().sum(-1, keepdim=True) / -2, grid.new_ones(*grid_shape, 1)
        exponent = _neighbour_products(torch.cat([scaled, half, one], -1), torch.cat([scaled, one, half], -1), size)
        prior = self.prior.scale**2 * exponent.clamp(-30, 0).exp() * _neighbour_products(one, one, size)
        return prior - _neighbour_products(projected, projected, size)

    def _projected(self, points: Tensor) -> Tensor:
        return dot_rows(self.prior.kernel(points, self.basis), self.root)


def _blocks(rows: Tensor) -> tuple[Tensor, ...]:
    return rows.flatten(0, -2).split(_block(rows))


def _block(rows: Tensor) -> int:
    return _CPU_BLOCK if rows.device.type == "cpu" else _GPU_BLOCK


def _neighbour_products(a: Tensor, b: Tensor, size: int) -> Tensor:
    """a[y, x] · b[y + dy, x + dx] for every offset in the window, for grids (B, H, W, D)."""
    height, width, reach = a.shape[1], a.shape[2], size // 2
    b = F.pad(b, (0, 0, reach, reach, reach, reach))
    columns = torch.arange(width, device=a.device)[:, None] + torch.arange(size, device=a.device)
    columns = columns.expand(*a.shape[:2], -1, -1)
    return torch.cat([(a @ b[:, dy : dy + height].mT).gather(-1, columns) for dy in range(size)], -1)
