"""Local prototypes (Li et al. 2022): each class's mean feature in each of many overlapping windows."""

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.linalg import dot_rows
from napari_fewshot.volumes.grid import along

WINDOWS = (4, 8, 8)  # a window spans a quarter of the slices, and an eighth of the rows and of the columns


class LocalPrototypes:
    """From tables of `features` and of the `shares` of the background and each class, on one grid."""

    def __init__(self, features: Tensor, shares: Tensor) -> None:
        windows, centres = [], []
        for count, cells in zip(WINDOWS, features.shape, strict=False):
            # Centres are half a window apart, in a box that runs from 0 to 1.
            centres.append(torch.arange(1, 2 * count) / (2 * count))
            windows.append((((torch.arange(cells) + 0.5) / cells - centres[-1][:, None]).abs() <= 0.5 / count).float())
        places, features = torch.cartesian_prod(*centres), F.pad(features, (0, 1), value=1)
        self._classes = []
        for share in shares.split(1, -1):
            sums = features * share
            for axis, window in enumerate(windows):
                sums = along(axis, window, sums)
            sums = sums.flatten(0, 2)
            filled = sums[:, -1] > min(1.0, float(sums[:, -1].max()) / 2)
            self._classes.append((F.normalize(sums[filled, :-1], dim=1), places[filled]))

    def similarity(self, features: Tensor, places: Tensor) -> Tensor:
        """For `features` (N, D), the highest cosine with any prototype of each class, as (N, classes + 1).

        A class scores 0 at `places` (N, 3) in the support's box that are over a window away from all its windows.
        That tells a left organ from its twin.
        """
        features, reach = F.normalize(features, dim=1), 1 / torch.tensor(WINDOWS)
        scores = features.new_zeros(len(features), len(self._classes))
        for position, (prototypes, centres) in enumerate(self._classes):
            if len(prototypes):
                near = ((places > centres.amin(0) - reach) & (places < centres.amax(0) + reach)).all(1) | (
                    position == 0
                )
                for rows in near.nonzero()[:, 0].split(4096):
                    scores[rows, position] = dot_rows(features[rows], prototypes).amax(1)
        return scores
