"""What the model says about a region, before it is carried to the scan's voxels."""

from dataclasses import dataclass, replace

from torch import Tensor

from napari_fewshot.prediction import Alignment
from napari_fewshot.volumes.features import Region
from napari_fewshot.volumes.regression import Maps


@dataclass(frozen=True, eq=False)
class Answer:
    """Maps over a region of the query, and the length of its structures."""

    region: Region
    maps: Maps
    length: float
    alignments: tuple[Alignment, ...] = ()

    def with_scores(self, scores: Tensor) -> "Answer":
        return replace(self, maps=replace(self.maps, scores=scores))
