"""The space in which the GP measures distance: every feature level, compressed and given equal say."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.features.encoders import PARTS
from napari_fewshot.linalg import dot_rows

_SAMPLES = 8192
_NARROW, _WIDE = 24, 40  # components kept of a level with up to, and more than, `_WIDE_LEVEL` features
_WIDE_LEVEL = 256
# A feature that is flat on the supports, such as an empty channel, must not be blown up.
_LEAST_SPREAD = 0.02


class Embedding:
    """Standardises each level and keeps its principal components, so that all levels add up to variance 1.

    It depends on the supports' pixels and not on their paint, so a new stroke does not change it.
    """

    def __init__(self, tiles: Iterable[list[Tensor]], count: int, generator: torch.Generator) -> None:
        """Learn from the feature levels of `count` tiles."""
        share = max(64, _SAMPLES // count)
        samples = [[_sample(level, share, generator) for level in levels] for levels in tiles]
        self._maps = [_principal_map(torch.cat(level), 1 / len(samples[0])) for level in zip(*samples, strict=True)]

    def project(self, levels: list[Tensor], part: int) -> list[Tensor]:
        """Compress each of the levels (h, w, D) of one of the `PARTS` on its own grid."""
        maps = self._maps[PARTS[part]]
        return [dot_rows(level - mean, matrix) for level, (mean, matrix) in zip(levels, maps, strict=True)]

    @property
    def quick(self) -> list[tuple[int, float]]:
        """For each part but the last: how many features there are up to its end, and their share of the variance."""
        ends = [part.stop for part in PARTS[:-1]]
        return [(sum(len(matrix) for _, matrix in self._maps[:end]), end / len(self._maps)) for end in ends]


def stack_levels(levels: list[Tensor]) -> Tensor:
    """Interpolate levels (h, w, D) to the grid of the first, and join them."""
    maps = [level[None].permute(0, 3, 1, 2) for level in levels]
    size = maps[0].shape[2:]
    maps = [level if level.shape[2:] == size else F.interpolate(level, size, mode="bilinear") for level in maps]
    return torch.cat([level[0].permute(1, 2, 0) for level in maps], -1)


def _sample(level: Tensor, count: int, generator: torch.Generator) -> Tensor:
    rows = level.flatten(0, 1)
    return rows[torch.randperm(len(rows), generator=generator)[:count]].float()


def _principal_map(rows: Tensor, variance: float) -> tuple[Tensor, Tensor]:
    mean, spread = rows.mean(0), rows.std(0, correction=0).clamp(min=_LEAST_SPREAD)
    values, vectors = principal_axes((rows - mean) / spread, _WIDE if len(mean) > _WIDE_LEVEL else _NARROW)
    gain = (variance / values.sum().clamp(min=1)).sqrt()
    return mean, ((vectors.T * gain).float().to(rows.device) / spread).contiguous()


def principal_axes(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The largest variances (count,) of centred `rows` (N, D), and their directions (D, count), on the CPU."""
    columns = rows.T.contiguous()
    # MPS has no eigh, and the matrix is small.
    values, vectors = torch.linalg.eigh(dot_rows(columns, columns).cpu().double() / len(rows))
    return values[-count:], vectors[:, -count:]
