"""The head that aligns a scan to an atlas, from its segmentation of the base classes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_HIDDEN, _GAIN = 64, 8


class AffineHead(nn.Module):
    """A small network on each class's size, centre and spread, less the atlas's. It starts as the identity.

    A map (4, 4) takes a place in the atlas to one in the scan. Places run from -1 to 1, columns first.
    """

    atlas: Tensor  # a table of the share of each base class

    def __init__(self, size: tuple[int, ...], classes: int) -> None:
        super().__init__()
        self.register_buffer("atlas", torch.zeros(*(side // 2 for side in size), classes))
        self.hidden = nn.Sequential(nn.Linear(10 * classes, _HIDDEN), nn.GELU())
        self.out = nn.Linear(10 * classes + _HIDDEN, 12)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, shares: Tensor) -> Tensor:
        """The map for a table of the predicted `shares` of the base classes."""
        # Squaring keeps a faint share everywhere from outweighing a small structure.
        (own, sizes), (usual, usual_sizes) = _moments(halved(shares).square()), _moments(self.atlas.square())
        trust = (4 * sizes / usual_sizes.clamp(min=1e-6)).clamp(max=1)
        facts = ((own - usual) * trust).flatten() * _GAIN
        change = self.out(torch.cat([facts, self.hidden(facts)])).view(3, 4) / len(sizes) ** 0.5
        return torch.eye(4, device=shares.device) + F.pad(change, (0, 0, 0, 1))


def halved(table: Tensor) -> Tensor:
    return F.avg_pool3d(table.movedim(-1, 0), 2).movedim(0, -1)


def places(matrix: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Where `matrix` takes the middle of each cell."""
    return F.affine_grid(matrix[None, :3], [1, 1, *shape[:3]], align_corners=False)[0]


def warp(table: Tensor, matrix: Tensor, padding: str = "zeros") -> Tensor:
    """The table whose value at a place p is that of `table` at `matrix` p."""
    grid = places(matrix, table.shape)[None]
    return F.grid_sample(table.movedim(-1, 0)[None], grid, "bilinear", padding, align_corners=False)[0].movedim(0, -1)


def _moments(shares: Tensor) -> tuple[Tensor, Tensor]:
    """Ten numbers for each class, and its size."""
    points, weights = places(torch.eye(4, device=shares.device), shares.shape).flatten(0, 2), shares.flatten(0, 2).T
    sizes = weights.sum(1, keepdim=True)
    weights = weights / sizes.clamp(min=1e-6)
    centres, products = weights @ points, weights @ torch.cat([points.square(), points * points.roll(1, 1)], 1)
    spreads = (products[:, :3] - centres.square()).clamp(min=1e-6).sqrt()
    tilts = products[:, 3:] - centres * centres.roll(1, 1)
    return torch.cat([(sizes / len(points)) ** (1 / 3), centres, spreads, 4 * tilts], 1), sizes
