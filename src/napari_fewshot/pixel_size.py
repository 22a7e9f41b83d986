"""How large a pixel is."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

UNCALIBRATED = "px"
_MILLIMETRES = {"nm": 1e-6, "um": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3, "inch": 25.4}
NAMES = {"nm": "nanometer", "um": "micrometer", "mm": "millimeter", "cm": "centimeter", "m": "meter", "inch": "inch"}
_SPELLINGS = dict.fromkeys(("µm", "μm", "\\u00b5m", "micron", "microns"), "um") | {"in": "inch"}
_SPELLINGS |= {name: unit for unit, name in NAMES.items()}


@dataclass(frozen=True)
class PixelSize:
    """A pixel's side in `unit` along each of the axes Z, Y and X for which it is known."""

    sides: Mapping[str, float] = field(default_factory=dict)
    unit: str = UNCALIBRATED

    @classmethod
    def of(cls, lengths: Mapping[str, tuple[float, str]]) -> "PixelSize":
        """From a length and a unit for each axis, in the unit of X. Whatever is no length is left out."""
        named = {axis: (side, _SPELLINGS.get(unit.lower(), unit.lower())) for axis, (side, unit) in lengths.items()}
        known = {axis: own for axis, own in named.items() if own[1] in _MILLIMETRES and 0 < own[0] < math.inf}
        if not {"X", "Y"} <= known.keys():
            return cls()
        unit = known["X"][1]
        return cls({axis: side * (_MILLIMETRES[own] / _MILLIMETRES[unit]) for axis, (side, own) in known.items()}, unit)

    @property
    def millimetres(self) -> float | None:
        """The length of the unit, if it has one."""
        return _MILLIMETRES.get(self.unit)

    @property
    def voxel_millilitres(self) -> float | None:
        sides, unit = self.along("ZYX")
        return math.prod(sides) * _MILLIMETRES[unit] ** 3 / 1000 if unit in _MILLIMETRES else None

    def in_millimetres(self, axes: str) -> tuple[float, ...] | None:
        """None if any side is not known. Inches are those of a printer, and say nothing of the specimen."""
        sides, unit = self.along(axes)
        return tuple(side * _MILLIMETRES[unit] for side in sides) if unit in _MILLIMETRES.keys() - {"inch"} else None

    def along(self, axes: str) -> tuple[tuple[float, ...], str]:
        """The sides along `axes` and their unit, or plain pixels if any of them is not known."""
        if set(axes) <= self.sides.keys():
            return tuple(self.sides[axis] for axis in axes), self.unit
        return (1.0,) * len(axes), UNCALIBRATED
