"""Episodes for volumes: tilted, bent slabs of the supports, each with a rough guess at its labels to put right."""

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.labels import UNKNOWN
from napari_fewshot.training.episodes import CROPS, Episode
from napari_fewshot.training.holdout import held_out
from napari_fewshot.training.lighting import Chance, relight, rescanned
from napari_fewshot.volumes.atlas import Atlas
from napari_fewshot.volumes.features import Region
from napari_fewshot.volumes.grid import Grid

PIXELS_PER_TOKEN, CROP = 10, 96
_TURN, _TILT = 0.25, 0.15  # radians, within the slices and out of them
_ZOOM, _STRETCH = 0.25, 0.15  # as natural logarithms
_BEND = 0.06  # of a crop's side
_ERROR = 0.3  # the most that a guess is off, as a share of a typical structure's size
_CENTRES = 1024


class Slabs:
    """A region's intensities, read as the network sees them: a single channel comes with its two neighbours."""

    def __init__(self, region: Region) -> None:
        native = region.scan.grid_of(region.block)
        self.pixel = region.token / PIXELS_PER_TOKEN
        self.grid = native.coarsened(self.pixel)
        self._table = region.scan.crop(region.block, self.grid.shape)
        gap = max(float(native.spacing[0]), 2 * self.pixel)
        self._steps = torch.tensor([[-gap, 0, 0], [0, 0, 0], [gap, 0, 0]] if region.scan.channels == 1 else [[0.0] * 3])

    def read(self, points: Tensor) -> Tensor:
        """(..., rows, columns, 3) to (..., channels, rows, columns)."""
        return self.grid.read(self._table, points[..., None, :] + self._steps).flatten(-2).movedim(-1, -3)


class VolumeEpisodes:
    """Batches in which each half may serve as the support of the other. Nothing is mirrored, so left stays left."""

    def __init__(self, atlases: list[Atlas], generator: torch.Generator) -> None:
        self._atlases, self._chance = atlases, Chance(generator)
        self._slabs = [Slabs(atlas.region) for atlas in atlases]
        self._labels, self._centres = [], []
        for atlas in atlases:
            labels = torch.from_numpy(atlas.positions[atlas.region.block].copy())
            rows, columns = labels.shape[1:]
            padded = F.pad(labels, (0, -columns % 16, 0, -rows % 16), value=UNKNOWN)
            held = held_out(padded.flatten(0, 1), generator, block=4).view_as(padded)[:, :rows, :columns]
            self._labels.append(
                torch.stack([labels.masked_fill(held, UNKNOWN), labels.masked_fill(~held, UNKNOWN)], -1)
            )
            grid = atlas.scan.grid_of(atlas.region.block)
            places = [found for label in labels.unique() if len(found := (labels == label).nonzero())]
            picked = torch.stack([found[self._chance.integers(len(found), _CENTRES)] for found in places])
            self._centres.append(grid.centre + (picked + 0.5) * grid.spacing - grid.size / 2)

    def draw(self, validation: bool = False) -> Episode:
        """The pixels' last channels are the guess. For `validation`, the target is the labels that are held out."""
        owners = self._chance.integers(len(self._atlases), CROPS).tolist()
        planes = [self._plane(owner, slot) for slot, owner in enumerate(owners)]
        pixels, shares, guesses, paints, targets = [], [], [], [], []
        for slot, (owner, (points, _, _)) in enumerate(zip(owners, planes, strict=True)):
            atlas = self._atlases[owner]
            grid = atlas.scan.grid_of(atlas.region.block)
            labels = _nearest(self._labels[owner], grid, points)
            paint = labels[..., 0].clone()
            for other, (_, centre, normal) in enumerate(planes):
                # No voxel is scored by a posterior that has seen its label.
                if owners[other] == owner and (other < CROPS // 2) != (slot < CROPS // 2):
                    paint[((points - centre) @ normal).abs() < grid.spacing @ normal.abs()] = UNKNOWN
            error = float(self._chance.uniform(1).abs() * _ERROR * atlas.sizes[atlas.sizes > 0].median())
            wrong = points + self._field(error, 4) + self._chance.uniform(error / 2, 3)
            pixels.append(self._slabs[owner].read(points))
            shares.append(atlas.region.fine.read(atlas.shares, points).movedim(-1, 0))
            guesses.append(atlas.region.fine.read(atlas.shares, wrong).movedim(-1, 0))
            paints.append(paint)
            targets.append(labels[..., int(validation)])
        lit = relight(rescanned(torch.stack(pixels), torch.stack(shares), self._chance), self._chance)
        return Episode(torch.cat([lit, torch.stack(guesses)], 1), torch.stack(paints), torch.stack(targets))

    def _plane(self, owner: int, slot: int) -> tuple[Tensor, Tensor, Tensor]:
        """The points of a crop, and the centre and normal of the plane that they lie in."""
        chance, centres, side = self._chance, self._centres[owner], CROP * self._slabs[owner].pixel
        # Three crops in four lie on a structure, of each class equally often.
        label = -1 - int(chance.integers(max(1, len(centres) - 1), 1)) if slot % 4 else 0
        centre = centres[label][int(chance.integers(_CENTRES, 1))] + chance.uniform(side / 6, 3) * torch.tensor(
            [0, 1, 1]
        )
        turn, *tilts = (chance.uniform(1, 3) * torch.tensor([_TURN, _TILT, _TILT])).tolist()
        skew = torch.tensor([[0, *tilts], [0, 0, turn], [0, 0, 0]])
        axes = torch.linalg.matrix_exp(skew - skew.T)
        line = (torch.arange(CROP) + 0.5) / CROP - 0.5
        flat = torch.stack(torch.meshgrid(line, line, indexing="ij"), -1) + self._field(_BEND, 5)[..., 1:]
        sides = side * (chance.uniform(_ZOOM) + chance.uniform(_STRETCH, 2)).exp()
        return centre + (flat * sides) @ axes[1:], centre, axes[0]

    def _field(self, reach: float, knots: int) -> Tensor:
        """Smooth random vectors (CROP, CROP, 3)."""
        coarse = self._chance.uniform(reach, 1, 3, knots, knots)
        return F.interpolate(coarse, (CROP, CROP), mode="bilinear", align_corners=True)[0].movedim(0, -1)


def _nearest(table: Tensor, grid: Grid, points: Tensor) -> Tensor:
    counts = torch.tensor(grid.shape)
    cells = ((points - grid.centre) / grid.spacing + counts / 2).floor().long()
    inside = ((cells >= 0) & (cells < counts)).all(-1, keepdim=True)
    return table[cells.clamp(min=0).minimum(counts - 1).unbind(-1)].masked_fill(~inside, UNKNOWN)
