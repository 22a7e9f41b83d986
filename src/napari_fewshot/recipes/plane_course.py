"""1-way K-shot episodes on patches of planes, with the GP-UNet paper's loss and optimiser."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.features.encoders import as_colours, as_photograph
from napari_fewshot.io.manifest import Design
from napari_fewshot.labels import UNKNOWN
from napari_fewshot.networks.learner import Learner
from napari_fewshot.planes.trainable import optimisers_for
from napari_fewshot.recipes.course import Course, query_and_supports
from napari_fewshot.training.lighting import Chance, relight
from napari_fewshot.training.loop import one_cycle
from napari_fewshot.training.losses import cross_entropy_and_dice, weighted_cross_entropy

META_RATE, TUNING_RATE = 1e-3, 1e-4
_DECAY, _BATCH, _EPOCHS = 5e-4, 8, 20
_PATCHES_PER_SIDE = 8  # an epoch has a patch every 32 pixels, which gives about the paper's counts
_TRIES = 8


@dataclass(frozen=True, eq=False)
class Picture:
    """Scaled `pixels` (C, H, W), and `labels` (H, W) that are `UNKNOWN`, 0, or a class."""

    pixels: Tensor
    labels: Tensor


@dataclass(frozen=True, eq=False)
class Task:
    """The class `value`, the pictures to learn it from, and those that are only ever the queries of validation."""

    value: int
    pictures: list[Picture]
    held: list[Picture]


class PlaneCourse(Course):
    batch = _BATCH

    def __init__(self, learner: Learner, design: Design, tasks: list[Task], rate: float) -> None:
        self._design, self._tasks, self._is_paper = design, tasks, design.recipe == "gp-unet"
        if self._is_paper:
            super().__init__(learner, [torch.optim.Adam(learner.network.parameters(), rate, weight_decay=_DECAY)])
        else:
            super().__init__(learner, optimisers_for(learner.network, _BATCH))
        sides = (torch.tensor(own.labels.shape) for task in tasks for own in task.pictures)
        patches = sum(
            int((((own / design.patch - 1).clamp(min=0) * _PATCHES_PER_SIDE).int() + 1).prod()) for own in sides
        )
        self.default_steps = -(-_EPOCHS * patches // _BATCH)

    def schedule(self, spent: float) -> float:
        return 1.0 if self._is_paper else one_cycle(spent)

    def episode(self, chance: Chance, validation: bool = False) -> tuple[Tensor, Tensor]:
        """The patches (1 + K, 3, H, W) of a query and its supports, and their masks of one class."""
        task = self._tasks[int(chance.integers(len(self._tasks), 1))]
        chosen = [task.pictures[own] for own in query_and_supports(len(task.pictures), self._design.shots, chance)]
        if validation and task.held:
            chosen[0] = task.held[int(chance.integers(len(task.held), 1))]
        patches = [self._patch(picture, task.value, bool(shot), chance) for shot, picture in enumerate(chosen)]
        pixels, masks = (torch.stack(part) for part in zip(*patches, strict=True))
        return pixels if validation or self._is_paper else relight(pixels, chance), masks

    def loss(self, chances: list[Chance], validation: bool) -> Tensor:
        hardware = self.learner.hardware
        episodes = zip(*(self.episode(chance, validation) for chance in chances), strict=True)
        pixels, masks = (torch.stack(part).to(hardware.device) for part in episodes)
        images = torch.cat([pixels[:, 0], pixels[:, 1:].flatten(0, 1)])
        with hardware.mixed_precision():
            logits = self.network.episodes(as_photograph(images) if self._is_paper else images, masks[:, 1:])
        if self._is_paper:
            return weighted_cross_entropy(logits, masks[:, 0])
        return torch.add(*cross_entropy_and_dice(logits, masks[:, 0]))

    def _patch(self, picture: Picture, value: int, is_support: bool, chance: Chance) -> tuple[Tensor, Tensor]:
        """A support's patch should show the class, and a query's any label."""
        side = self._design.patch
        for _ in range(_TRIES):
            starts = [int(chance.integers(max(1, size - side + 1), 1)) for size in picture.labels.shape]
            window = tuple(slice(start, start + side) for start in starts)
            labels = picture.labels[window]
            if (labels == value if is_support else labels != UNKNOWN).any():
                break
        padding = 0, side - labels.shape[1], 0, side - labels.shape[0]
        pixels = F.pad(as_colours(picture.pixels[None, :, *window].float()), padding, "replicate")[0]
        mask = F.pad(torch.where(labels == UNKNOWN, UNKNOWN, labels == value).to(torch.int8), padding, value=UNKNOWN)
        turns = 0 if self._is_paper else int(chance.integers(4, 1))
        flips = (-1,) * int(chance.integers(2, 1))
        return pixels.rot90(turns, (-2, -1)).flip(flips), mask.rot90(turns, (-2, -1)).flip(flips)
