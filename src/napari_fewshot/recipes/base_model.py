"""What the models of both papers share: a meta-trained base, and fine-tuned copies of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from napari_fewshot.io.manifest import Design
from napari_fewshot.io.project import Base
from napari_fewshot.networks.learner import Learner
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.progress import Monitor
from napari_fewshot.recipes.course import Course
from napari_fewshot.training.loop import Budget, TrainingSummary

_SECONDS = 120


@dataclass(frozen=True, eq=False)
class Started:
    """A network that began as the base, and the supports' `classes` and `channels` if it is fine-tuned."""

    unet: Learner
    classes: tuple[int, ...]
    channels: int


class BaseModel:
    build: Callable[[Design], Any]
    tuned: Started | None = None

    def __init__(self, features: TileFeatures, seed: int, base: Base) -> None:
        self.features, self.seed, self.base, self.design = features, seed, base, base.design

    @property
    def in_use(self) -> Started:
        return self.tuned or self.untuned

    @cached_property
    def untuned(self) -> Started:
        return self.new_network((), 0, Monitor())

    def blank(self) -> Self:
        """A model that has seen no labels of the supports, to test on."""
        other = type(self)(self.features, self.seed, self.base)
        other.untuned = self.untuned
        return other

    def new_network(self, classes: tuple[int, ...], channels: int, monitor: Monitor) -> Started:
        unet = Learner(lambda: self.build(self.design), self.features.hardware, self.seed)
        unet.restore(self.base)
        return Started(unet, classes, channels)

    def teach(self, network: Started, course: Course, budget: Budget | None, monitor: Monitor) -> TrainingSummary:
        summary = course.teach(budget or Budget(course.default_steps, _SECONDS), monitor)
        self.tuned = network
        return summary
