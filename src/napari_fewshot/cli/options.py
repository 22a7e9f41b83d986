"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from napari_fewshot.errors import FewShotError

Queries = Annotated[list[Path], Argument(metavar="QUERY...", help="Images, scans, DICOM series, folders, or patterns.")]
Supports = Annotated[
    list[tuple[Path, Path]] | None, Option(metavar="IMAGE LABELS", help="An example and its mask. Repeat for more.")
]
Model = Annotated[Path | None, Option(metavar="FILE", help="A .fewshot file to start from.")]
Mode = Annotated[str | None, Option(help="planes or volume. By default volume for medical files.")]
FineTune = Annotated[bool, Option("--fine-tune", help="Train a GP-UNet first, for a minute or two.")]
Steps = Annotated[int | None, Option(min=1, help="Fine-tune for this many steps, repeatably.")]
Threshold = Annotated[float | None, Option(min=0, max=1, help="Least probability of an object.", show_default="0.5")]
Axes = Annotated[str | None, Option(help="The images' axes, such as ZCYX. By default the files'.")]
Spacing = Annotated[tuple[float, float, float] | None, Option(help="The voxel size of TIFF stacks, in mm.")]
Align = Annotated[
    bool | None, Option("--align/--no-align", help="Register volumes, or only centre them on each other.")
]
Background = Annotated[int, Option(min=1, help="The value of background strokes. A plane that has any is scribbles.")]
OneClass = Annotated[bool, Option("--one-class", help="Take the masks' values as single objects of class 1.")]
ObjectIds = Annotated[
    bool | None,
    Option(
        "--one-class/--no-one-class", help="Take the masks' values as objects of class 1. By default if they look it."
    ),
]
Scribbles = Annotated[bool, Option("--scribbles", help="As in ilastik and Convpaint, 0 is unknown and 1 background.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Seed = Annotated[int | None, Option(help="Seeds all sampling and training.", show_default="0")]
Weights = Annotated[Path | None, Option(metavar="DIR", help="A folder with the encoders.")]
Split = Annotated[bool | None, Option("--split/--no-split", help="Split touching objects.", show_default="split")]
MinSize = Annotated[float | None, Option(min=0, help="Drop objects of fewer pixels. By default learnt.")]
ByPlane = Annotated[bool, Option("--by-plane", help="Measure each plane of a Z stack on its own.")]
Folders = Annotated[list[Path], Argument(metavar="FOLDER...", help="Each holds images/, and masks/ or labels/.")]
HoldOut = Annotated[
    list[str] | None, Option(metavar="NAME", help="An institution, a folder, or a pattern of names. Repeat for more.")
]


def class_ids(texts: list[str] | None) -> list[int]:
    """From an option that may be repeated, and may list several."""
    try:
        return [int(word) for text in texts or () for word in text.replace(",", " ").split()]
    except ValueError as error:
        raise FewShotError(f"Classes are whole numbers, such as 2,3, and not '{' '.join(texts or ())}'.") from error
