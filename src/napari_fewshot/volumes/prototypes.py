"""Local prototypes (Li et al. 2022): each class's mean feature in each of many overlapping windows."""

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.linalg import dot_rows
from napari_fewshot.volumes.grid import along

WINDOWS = (4, 8, 8)  # a window spans a quarter of the slices, and an eighth of the rows and of the columns


class LocalPrototypes:
    """From tables of `features` and of the `shares` of the background and each class, on one grid."""

    def __init__(self, features: Tensor, shares: Tensor, counts: tuple[int, ...] = WINDOWS) -> None:
        windows, centres, self._counts = [], [], counts
        for count, cells in zip(counts, features.shape, strict=False):
            # Centres are half a window apart, in a box that runs from 0 to 1.
            centres.append(torch.arange(1, 2 * count) / (2 * count))
            windows.append((((torch.arange(cells) + 0.5) / cells - centres[-1][:, None]).abs() <= 0.5 / count).float())
        self._places, features = torch.cartesian_prod(*centres), F.pad(features, (0, 1), value=1)
        self._classes = []
        for share in shares.split(1, -1):
            sums = features * share
            for axis, window in enumerate(windows):
                sums = along(axis, window.to(sums), sums)
            filled = sums[..., -1] > (sums[..., -1].max() / 2).clamp(max=1)
            self._classes.append((F.normalize(sums[..., :-1], dim=-1) * filled[..., None], filled))

    def similarity(self, features: Tensor, places: Tensor | None = None) -> Tensor:
        """For `features` (N, D), the highest cosine with any prototype of each class, as (N, classes + 1).

        A class scores 0 at `places` (N, 3) in the support's box that are over a window away from all its windows.
        That tells a left organ from its twin.
        """
        features, reach = F.normalize(features, dim=1), 1 / torch.tensor(self._counts)
        scores = features.new_zeros(len(features), len(self._classes))
        for position, (table, filled) in enumerate(self._classes):
            if len(prototypes := table[filled]):
                near = torch.arange(len(features))
                if position and places is not None:
                    centres = self._places[filled.flatten()]
                    near = near[((places > centres.amin(0) - reach) & (places < centres.amax(0) + reach)).all(1)]
                best = [dot_rows(own, prototypes).amax(1) for own in features[near].split(2048) if len(own)]
                scores[near, position] = torch.cat(best) if best else 0
        return scores

    def in_place(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's highest cosine with the prototypes of the windows that contain it, and whether these have any.

        Both are tables of classes + 1. The grid of `features` must divide into half windows.
        """
        halves = [min(2 * count, cells) for count, cells in zip(self._counts, features.shape, strict=False)]
        sides = [cells // count for count, cells in zip(halves, features.shape, strict=False)]
        # A half window lies in the window that it begins and in the one that it ends.
        pairs = [(torch.arange(n)[:, None] - torch.arange(2)).clamp(0, max(0, n - 2)) for n in halves]
        around = pairs[0].view(-1, 1, 1, 2, 1, 1), pairs[1].view(-1, 1, 1, 2, 1), pairs[2].view(-1, 1, 1, 2)
        cut = [size for pair in zip(halves, sides, strict=True) for size in pair]
        blocks = F.normalize(features, dim=-1).reshape(*cut, -1).permute(0, 2, 4, 1, 3, 5, 6).flatten(3, 5)
        scores = torch.stack([(blocks @ own[around].flatten(3, 5).mT).max(-1).values for own, _ in self._classes], -1)
        reached = torch.stack([own[around].flatten(3).any(3, keepdim=True) for _, own in self._classes], -1)

        def joined(values: Tensor) -> Tensor:
            return values.unflatten(3, sides).permute(0, 3, 1, 4, 2, 5, 6).reshape(*features.shape[:3], -1)

        return joined(scores), joined(reached.expand_as(scores))
