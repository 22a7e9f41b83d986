"""Episodes of two scans and one base class, with the prototypes paper's three losses and its augmentation."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.io.manifest import Design
from napari_fewshot.labels import UNKNOWN
from napari_fewshot.networks.learner import Learner
from napari_fewshot.recipes.affine_head import halved, places, warp
from napari_fewshot.recipes.course import Course, query_and_supports
from napari_fewshot.recipes.prototype_net import Seen
from napari_fewshot.training.lighting import Chance
from napari_fewshot.training.losses import squared_dice
from napari_fewshot.volumes.grid import Grid, resize
from napari_fewshot.volumes.scan import Scan

META_RATE, TUNING_RATE = 1e-3, 1e-4
_DEGREES, _ZOOM, _SHIFT = 5, 0.15, 0.06  # the last as a share of the box
_EPOCHS, _SLICES = 100, 8


@dataclass(frozen=True, eq=False)
class Subject:
    """A scan on the network's grid. `labels` holds each class's position, from 1, and `base` each base class's."""

    table: Tensor
    labels: Tensor
    base: Tensor

    @classmethod
    def of(cls, scan: Scan, positions: np.ndarray, design: Design) -> "Subject":
        box = box_of(design)
        cells = (box.points() / scan.grid.spacing + torch.tensor(scan.grid.shape) / 2).floor().long()
        within = cells.clamp(min=0).minimum(torch.tensor(scan.grid.shape) - 1)
        labels = torch.from_numpy(positions.copy())[within.unbind(-1)] * (cells == within).all(-1)
        return cls(on_box(scan, box), labels, labels)


def box_of(design: Design) -> Grid:
    """The grid, around the middle of every scan, on which the network works."""
    assert design.size is not None
    return Grid(torch.zeros(3), torch.tensor(design.size) * torch.tensor(design.spacing), design.size)


def on_box(scan: Scan, box: Grid) -> Tensor:
    shape = (scan.grid.size / box.spacing).round().clamp(min=2).minimum(torch.tensor(scan.grid.shape)).int().tolist()
    points = box.points()
    return scan.grid.read(resize(scan.intensities, shape), points) * scan.grid.cut(shape).covers(points)[..., None]


def one_way(labels: Tensor, position: int) -> Tensor:
    """A table of what is known not to be the class, and of what is."""
    return torch.stack([(labels != position) & (labels != UNKNOWN), labels == position], -1).float()


def one_hot(labels: Tensor, count: int) -> Tensor:
    return (labels[..., None] == torch.arange(count, device=labels.device, dtype=labels.dtype)).float()


def misalignment(box: Grid, chance: Chance, strength: float = 1) -> Tensor:
    """A random rotation, zoom and shift, as a map between places in `box`."""
    turn = chance.uniform(math.radians(_DEGREES * strength), 3)
    rotation = torch.linalg.matrix_exp(torch.linalg.cross(torch.eye(3), turn.expand(3, 3)))
    sides, matrix = box.size.flip(0), torch.eye(4)
    matrix[:3, :3] = rotation * (1 + chance.uniform(_ZOOM * strength, 3)) * sides / sides[:, None]
    matrix[:3, 3] = chance.uniform(2 * _SHIFT * strength, 3)
    return matrix


class VolumeCourse(Course):
    """The `held` subjects are only ever the queries of validation."""

    batch = 1

    def __init__(
        self, learner: Learner, design: Design, subjects: list[Subject], held: list[Subject], rate: float
    ) -> None:
        super().__init__(learner, [torch.optim.Adam(learner.network.parameters(), rate)])
        self._design, self._box, self.default_steps = design, box_of(design), _EPOCHS * len(subjects)
        present = {own: set(own.labels.unique().tolist()) - {0, UNKNOWN} for own in (*subjects, *held)}
        self._tasks = [
            (value, [own for own in subjects if value in present[own]], [own for own in held if value in present[own]])
            for value in sorted(set().union(*(present[own] for own in subjects)))
        ]

    def loss(self, chances: list[Chance], validation: bool) -> Tensor:
        return torch.stack([sum(self.losses(chance, validation).values()) for chance in chances]).mean()  # type: ignore[misc]

    def losses(self, chance: Chance, validation: bool = False) -> dict[str, Tensor]:
        position, subjects, held = self._tasks[int(chance.integers(len(self._tasks), 1))]
        chosen = [subjects[own] for own in query_and_supports(len(subjects), 1, chance)]
        if validation and held:
            chosen[0] = held[int(chance.integers(len(held), 1))]
        pair = [self._varied(own, chance) for own in chosen]
        if self.network.is_flat:
            pair = [_slices_with(own, position) for own in pair]
        seen = self.network(torch.stack([own.table for own in pair]), self.learner.hardware)
        losses = {}
        if self._design.variant != "supervised":
            answer = self.network.compare(seen[0], seen[1], [one_way(pair[1].labels, position)])[0]
            truth, counted = one_way(pair[0].labels, position), (answer[..., 2:] > 0) & (pair[0].labels[..., None] >= 0)
            losses["few-shot"] = squared_dice(answer[..., :2].softmax(-1) * counted, truth * counted)
        if self.network.segmentation is not None:
            count = self.network.segmentation.out_features
            scored = zip(seen, pair, strict=True)
            losses["segmentation"] = sum(squared_dice(own.shares, one_hot(one.base, count)) for own, one in scored)  # type: ignore[assignment]
        if self.network.affine is not None:
            losses["alignment"] = sum(alignment_loss(own, self.network.affine.atlas) for own in seen)  # type: ignore[assignment]
        return losses

    def _varied(self, subject: Subject, chance: Chance) -> Subject:
        device = self.learner.hardware.device
        matrix, labels = misalignment(self._box, chance).to(device), torch.stack([subject.labels, subject.base])
        grid = places(matrix, self._box.shape)[None]
        moved = F.grid_sample(labels[None].to(device).float(), grid, "nearest", align_corners=False)[0].to(torch.int8)
        return Subject(warp(subject.table.to(device), matrix), *moved)


def alignment_loss(seen: Seen, atlas: Tensor) -> Tensor:
    """It trains the affine head alone, so that a segmentation is never bent to look like the atlas."""
    assert seen.shares is not None
    assert seen.matrix is not None
    return squared_dice(warp(halved(seen.shares[..., 1:].detach()), seen.matrix), atlas)


def _slices_with(subject: Subject, position: int) -> Subject:
    """Slices at equal steps through a class, for the 2D network."""
    found = (subject.labels == position).any((1, 2)).nonzero()[:, 0].tolist() or [0]
    rows = torch.linspace(found[0], found[-1], _SLICES).round().long()
    return Subject(subject.table[rows], subject.labels[rows], subject.base[rows])
