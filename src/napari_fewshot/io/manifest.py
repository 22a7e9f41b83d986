"""The JSON in a .fewshot file. Files of every released format must go on opening, so a change needs a migration."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from napari_fewshot.errors import FewShotError
from napari_fewshot.labels import DEFAULT_THRESHOLD, MAX_CLASSES

FORMAT = 1

Mode = Literal["planes", "volume"]
_Row = tuple[float, float, float, float]
_ClassId = Annotated[int, Field(gt=0, lt=2**31)]
_Side = Annotated[int, Field(ge=16, le=512, multiple_of=16)]


def explain(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{' '.join(map(str, first['loc']))} is {first['input']!r:.60} ({first['msg'].lower()})."


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @classmethod
    def of(cls, **values: Any) -> Self:
        try:
            return cls(**values)
        except ValidationError as error:
            raise FewShotError(f"A setting is wrong: {explain(error)}") from error

    def changed(self, **values: Any) -> Self:
        """With those of `values` that are not None."""
        return self.of(**self.model_dump() | {name: value for name, value in values.items() if value is not None})


class Options(_Part):
    """The settings on which results depend. The device and the folder of encoders belong to the machine."""

    mode: Mode
    seed: int = 0
    align: bool = True
    threshold: float = Field(default=DEFAULT_THRESHOLD, ge=0, le=1)
    split: bool = True
    min_size: float | None = Field(default=None, ge=0)
    by_plane: bool = False


class _Class(_Part):
    name: str
    colour: str = Field(pattern="^#[0-9a-fA-F]{6}$")


class _Support(_Part):
    name: str
    index: tuple[NonNegativeInt, ...]
    enabled: bool
    affine: tuple[_Row, _Row, _Row, _Row] | None
    is_scan: bool
    sides: dict[Literal["Z", "Y", "X"], PositiveFloat]
    unit: Literal["px", "nm", "um", "mm", "cm", "m", "inch"]
    channel_names: tuple[str, ...] = ()
    contrast: tuple[_Row, ...] = ()


class _Network(_Part):
    classes: tuple[_ClassId, ...] = Field(min_length=1)
    channels: PositiveInt
    steps: PositiveInt


class Design(_Part):
    """Which network is meta-trained, and how. docs/meta-training.md says what each setting means."""

    recipe: Literal["gp-unet", "prototypes", "default"]
    width: float = Field(default=1, gt=0, le=2)
    shots: int = Field(default=1, ge=1, le=64)
    patch: int = Field(default=256, ge=64, le=1024, multiple_of=32)
    gp: bool = True
    encoder: Literal["unet", "resnet18", "resnet50"] = "unet"
    variant: Literal["2d", "3d", "3d_seg", "3d_seg_align", "supervised"] = "3d_seg_align"
    all_windows: bool = False
    size: tuple[_Side, _Side, _Side] | None = None
    spacing: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    normal: Literal[0, 1, 2] = 2
    channels: int = Field(default=1, ge=1, le=64)
    classes: tuple[_ClassId, ...] = Field(default=(), max_length=MAX_CLASSES["volume"])
    novel: tuple[_ClassId, ...] = ()
    hold_out: tuple[str, ...] = ()

    @property
    def mode(self) -> Mode:
        return "volume" if self.recipe == "prototypes" else "planes"


class _Base(_Part):
    design: Design
    steps: PositiveInt
    seen: tuple[str, ...]


class Manifest(_Part):
    format: Literal[1]
    versions: dict[str, str]
    options: Options
    classes: dict[_ClassId, _Class]
    supports: list[_Support]
    networks: dict[Mode, _Network]
    base: _Base | None = None
