"""Two matrix operations that the GP and the feature embedding spend their time in."""

import torch
from torch import Tensor

from napari_fewshot.errors import FewShotError

_LARGE_PRODUCT = 50_000_000
_JITTERS = (0.0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)


def dot_rows(a: Tensor, b: Tensor) -> Tensor:
    """Return `a @ b.T` for `a` (..., D) and `b` (M, D)."""
    if a.device.type != "cpu" or a.numel() * len(b) < _LARGE_PRODUCT:
        return a @ b.T
    # As a 1x1 convolution this runs in oneDNN, which on AMD processors is three times faster than MKL.
    pixels = a.reshape(1, 1, -1, a.shape[-1]).permute(0, 3, 1, 2)
    return torch.conv2d(pixels, b[:, :, None, None]).permute(0, 2, 3, 1).reshape(*a.shape[:-1], len(b))


def inverse_cholesky(matrix: Tensor, ridge: float) -> Tensor:
    """Return L⁻¹ for the lower triangular L with L Lᵀ = `matrix` + `ridge` I."""
    eye = torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
    return torch.linalg.solve_triangular(cholesky(matrix + ridge * eye), eye, upper=False)


def cholesky(matrix: Tensor) -> Tensor:
    """Factor a positive semi-definite matrix, adding the least jitter that rounding errors demand."""
    scale = matrix.detach().diagonal().mean().clamp(min=1)
    unit = torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device) * scale
    for jitter in _JITTERS:
        factor, failed = torch.linalg.cholesky_ex(matrix + jitter * unit)
        if not failed:
            return factor
    raise FewShotError("The Gaussian process could not be solved, because its features are not finite numbers.")
