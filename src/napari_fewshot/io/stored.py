"""A picture as its file has it, and the image or the mask that it means."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_fewshot.channels import Channels
from napari_fewshot.errors import FewShotError
from napari_fewshot.image import Image
from napari_fewshot.labels import Mask
from napari_fewshot.masks import check_mask_size, from_colours
from napari_fewshot.pixel_size import PixelSize

MOST_BYTES_AT_ONCE = 2**31
_FEW = 4
_NUMBERED = re.compile(r"(channel|ch|c)?[\W\d_]*", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Stored:
    """`axes` are in tifffile's letters: S holds colours, and any but TZCYXS has no name."""

    data: Any
    axes: str
    pixel_size: PixelSize = field(default_factory=PixelSize)
    channel_names: tuple[str, ...] = ()
    has_alpha: bool = False
    dialect: str = ""
    levels: tuple[Any, ...] = ()
    is_guessed: bool = False  # whether the writer only took the S axis for colours

    def image(self, path: Path, axes: str | None) -> Image:
        """With the given `axes`, or else the file's. Transparency is dropped, and grey in colour is one channel."""
        data, stored = self.data, self.axes
        is_in_memory = isinstance(data, np.ndarray)
        has_alpha = self.has_alpha and (axes is None or axes.find("C") == stored.index("S"))
        if has_alpha and is_in_memory:
            data, has_alpha = np.delete(data, -1, stored.index("S")), False
        if axes is None:
            if is_in_memory and "S" in stored and _is_grey(data, stored.index("S")):
                data, stored = data.take(0, stored.index("S")), stored.replace("S", "")
            axes = self._named(path, stored, data.shape)
        image = Image(data, axes.upper(), has_alpha, None, self.pixel_size, (), self.dialect, self.levels)
        names = self.channel_names
        is_named = len(set(names)) == len(names) == image.channels and not any(map(_NUMBERED.fullmatch, names))
        return replace(image, channel_names=names) if is_named else image

    def mask(self) -> Mask:
        check_mask_size(self.data.shape)
        data = np.asarray(self.data[(slice(None),) * len(self.axes)])
        if "S" not in self.axes or self.is_guessed:
            return Mask(data)
        return from_colours(np.moveaxis(data, self.axes.index("S"), -1), self.has_alpha)

    def _named(self, path: Path, stored: str, shape: tuple[int, ...]) -> str:
        """One axis without a name stacks planes. Beside another, a short one may as well hold channels."""
        named = "".join(axis if axis in "TCYX" else "C" if axis == "S" else "Z" for axis in stored)
        unnamed = [size for axis, size in zip(stored, shape, strict=True) if axis not in "TZCYXS" and size > 1]
        is_short = len(unnamed) > 1 and min(unnamed) <= _FEW and "C" not in named
        if is_short or (self.is_guessed and "S" in stored) or named.count("C") > 1:
            example = {1: "ZYX or CYX", 2: "TZYX or ZCYX"}.get(len(shape) - 2, "TZCYX")
            raise FewShotError(
                f"{path} does not say which axes of its shape {shape} stack planes and which holds channels: give "
                f"them with --axes or axes=, such as {example}."
            )
        return named


def _is_grey(data: np.ndarray, axis: int) -> bool:
    """A blank picture may be one of a series in colour, so it keeps its channels."""
    channels = Channels.of(np.moveaxis(data, axis, 0), ())
    return channels.are_alike and not channels.are_blank
