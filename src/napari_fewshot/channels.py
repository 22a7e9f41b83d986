"""Which of an image's channels answer to the supports'."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from napari_fewshot.errors import FewShotError


@dataclass(frozen=True)
class Channels:
    """How many an image has, their `names` if it gives any, and whether they all show the same, or nothing."""

    count: int
    names: tuple[str, ...] = ()
    are_alike: bool = False
    are_blank: bool = False

    @classmethod
    def of(cls, pixels: np.ndarray, names: tuple[str, ...]) -> "Channels":
        alike = all(np.array_equal(pixels[0], other, equal_nan=True) for other in pixels[1:])
        return cls(len(pixels), names, alike, alike and bool((pixels[0] == pixels.flat[0]).all()))

    @classmethod
    def shared(cls, supports: Sequence["Channels"]) -> "Channels":
        """Those of the model. Grey that is stored as colour is one channel."""
        if all(own.are_alike for own in supports):
            return cls(1)
        first = max(supports, key=lambda own: (not own.are_alike, bool(own.names)))
        for own in supports:
            if own.count != first.count and not own.are_blank:
                raise FewShotError(f"Some supports have {own} and others {first}: they must agree.")
        return cls(first.count, first.names)

    def order(self, wanted: "Channels") -> list[int]:
        """For each of the `wanted` channels, the position of this image's."""
        if self.are_blank or (self.are_alike and wanted.count == 1):
            return [0] * wanted.count
        names, others = ([name.strip().casefold() for name in own.names] for own in (self, wanted))
        if self.count != wanted.count or (names and others and set(names) != set(others)):
            raise FewShotError(f"The image has {self}, but the supports have {wanted}.")
        return [names.index(name) for name in others] if names and others else list(range(self.count))

    def __str__(self) -> str:
        return f"{self.count} channel(s)" + f" ({', '.join(self.names)})" * bool(self.names)


def shared_count(counts: Iterable[int], what: str) -> int:
    """The number of channels that all volumes have."""
    if len(found := set(counts)) > 1:
        raise FewShotError(f"Some {what} have {min(found)} channel(s) and others {max(found)}: they must agree.")
    return found.pop()
