"""Registration-assisted prototypical learning (Li et al. 2022), and the networks that the paper compares it with."""

from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from napari_fewshot.device import Hardware
from napari_fewshot.features.encoders import as_photograph
from napari_fewshot.io.manifest import Design
from napari_fewshot.networks.unet import ConvEncoder, Decoder, scaled
from napari_fewshot.progress import Monitor
from napari_fewshot.recipes.affine_head import AffineHead, warp
from napari_fewshot.recipes.paper_unet import resnet
from napari_fewshot.volumes.prototypes import WINDOWS, LocalPrototypes

_WIDTHS = (32, 32, 64, 128, 256)


@dataclass(frozen=True, eq=False)
class Seen:
    """A scan's table of `features`, that of the `shares` of the background and the base classes, and its affine map."""

    features: Tensor
    shares: Tensor | None = None
    matrix: Tensor | None = None

    def aligned(self, table: Tensor, padding: str = "zeros") -> Tensor:
        return table if self.matrix is None else warp(table, self.matrix.detach(), padding)

    def returned(self, table: Tensor) -> Tensor:
        """An aligned table on the scan's own grid again."""
        return table if self.matrix is None else warp(table, self.matrix.detach().inverse())


class PrototypeNet(nn.Module):
    def __init__(self, design: Design, fetch: tuple[Path | None, Monitor] | None = None) -> None:
        super().__init__()
        assert design.size is not None
        widths, variant, self._all_windows = scaled(_WIDTHS, design.width), design.variant, design.all_windows
        self.is_flat = variant == "2d"
        if self.is_flat:
            self.encoder = resnet(
                "resnet50" if design.width >= 1 else "resnet18", fetch, output_stride=8, out_indices=(4,)
            )
        else:
            self.encoder = ConvEncoder(design.channels, widths, depth=2, dimensions=3)
            self.decoder = Decoder(widths[-1], widths[-2::-1], widths[-2::-1], widths[0], dimensions=3)
        self.segmentation = None if variant in ("2d", "3d") else nn.Linear(widths[0], len(design.classes) + 1)
        self.affine = AffineHead(design.size, len(design.classes)) if variant == "3d_seg_align" else None

    def forward(self, tables: Tensor, hardware: Hardware) -> list[Seen]:
        """Look at a batch of tables of intensities. On a CPU, two take little longer than one."""
        with hardware.mixed_precision():
            if self.is_flat:
                slabs = tables.flatten(0, 1).movedim(-1, 1).split(8)
                maps = torch.cat([self.encoder(as_photograph(own))[0] for own in slabs])
                # Its windows must divide the grid.
                maps = F.interpolate(maps, [-(-side // 16) * 16 for side in maps.shape[2:]], mode="bilinear")
                maps = maps.movedim(1, -1).unflatten(0, tables.shape[:2])
            else:
                levels = self.encoder(tables.movedim(-1, 1))
                maps = self.decoder(levels[-1], levels[-2::-1]).movedim(1, -1)
        return [self._seen(features) for features in maps.float()]

    def _seen(self, features: Tensor) -> Seen:
        shares = None if self.segmentation is None else self.segmentation(features).softmax(-1)
        matrix = None if self.affine is None or shares is None else self.affine(shares[..., 1:].detach())
        return Seen(features, shares, matrix)

    def compare(self, query: Seen, support: Seen, masks: list[Tensor]) -> Tensor:
        """For each table of the support's shares of background and class, a table of three on the query's grid.

        These are the cosines with the background and with the class, and whether any window of the class reaches it.
        """
        ours, theirs = (own.aligned(own.features, "border") for own in (query, support))
        answers = []
        for mask in masks:
            shares = _resized(support.aligned(mask), theirs.shape)
            parts = zip(*(own.split(1 if self.is_flat else len(own)) for own in (ours, theirs, shares)), strict=True)
            answers.append(query.returned(_resized(torch.cat([self._cosines(*own) for own in parts]), mask.shape)))
        return torch.stack(answers)

    def _cosines(self, ours: Tensor, theirs: Tensor, shares: Tensor) -> Tensor:
        prototypes = LocalPrototypes(theirs, shares, (1, *WINDOWS[1:]) if self.is_flat else WINDOWS)
        if self._all_windows:
            scores = prototypes.similarity(ours.flatten(0, 2)).unflatten(0, ours.shape[:3])
            return F.pad(scores, (0, 1), value=float(shares[..., 1].any()))
        scores, reached = prototypes.in_place(ours)
        return torch.cat([scores, reached[..., 1:]], -1)


def _resized(table: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Within the slices."""
    if table.shape[:3] == shape[:3]:
        return table
    mode = "area" if shape[1] < table.shape[1] else "bilinear"
    return F.interpolate(table.movedim(-1, 1), shape[1:3], mode=mode).movedim(1, -1)
