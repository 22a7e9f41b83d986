"""What the panel and its workers hand each other: frozen values, and never a layer."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from napari_fewshot.examples import Example, examples_in
from napari_fewshot.gui.source import Pixels
from napari_fewshot.image import PlaneIndex
from napari_fewshot.io.project import Base, Weights
from napari_fewshot.labels import Mask, split_paint, split_volume_paint


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    weights: str = ""
    seed: int = 0


@dataclass(frozen=True)
class SupportRequest:
    """Two requests are equal if they hold the very same copy of the paint, whose `kind` is as the panel lists it."""

    name: str
    pixels: Pixels
    mode: str
    index: PlaneIndex
    kind: str
    stroke: int
    is_numbered: bool
    enabled: bool
    paint: np.ndarray = field(compare=False)
    paint_id: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "paint_id", id(self.paint))

    def examples(self) -> list[Example]:
        image = self.pixels.whole() if self.mode == "volume" else self.pixels.plane(self.index)
        split = split_volume_paint if self.kind == "some slices" else split_paint
        labels, known = split(self.paint, self.kind == "complete", self.stroke)
        masks = (labels > 0, known, labels) if self.is_numbered else (labels, known)
        found = examples_in(self.name, self.mode, image, *map(Mask, masks))
        return [replace(example, index=self.index, enabled=self.enabled) for example in found]


@dataclass(frozen=True)
class Request:
    """All that a prediction depends on, but for its image."""

    settings: Settings
    supports: tuple[SupportRequest, ...]
    network: Weights | None
    mode: str
    align: bool
    base: Base | None = None


@dataclass(frozen=True)
class Result:
    """The maps of a plane or, with an empty `index`, of a volume. The `risk` is that at the default threshold."""

    pixels: Pixels
    index: PlaneIndex
    likeliest: np.ndarray
    foreground: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    risk: np.ndarray
    aligned: np.ndarray | None = None


@dataclass(frozen=True)
class Outcome:
    """What to tell the user when a job has ended, and what it has made."""

    text: str
    is_problem: bool = False
    value: Any = None


Send = Callable[[object], None]
