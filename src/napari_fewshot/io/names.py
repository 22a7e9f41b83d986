"""What a file's name says about its format."""

from collections.abc import Iterable
from pathlib import Path

from napari_fewshot.errors import FewShotError

PICTURES = (".tif", ".tiff", ".png")
MEDICAL = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd", ".mha", ".mhd")


def split_name(path: Path) -> tuple[str, str]:
    """The name without a known ending, and that ending in lower case. A DICOM series is named after its folder."""
    for ending in PICTURES + MEDICAL:
        if path.name.lower().endswith(ending):
            return path.name[: -len(ending)], ending
    return (path if path.is_dir() else path.parent).resolve().name, ""


def is_medical(path: Path) -> bool:
    ending = split_name(path)[1]
    return ending in MEDICAL if ending else path.is_dir() or is_dicom(path)


def images_among(paths: Iterable[Path], results: Path | None = None) -> list[Path]:
    """Put in place of each folder, unless it is a DICOM series, its images and the series directly inside it."""
    images = []
    for path in paths:
        if not path.is_dir() or is_series(path):
            images.append(path)
            continue
        if results and path.resolve() == results.resolve():
            raise FewShotError(
                f"Results in {path} would be taken for images next time: choose another folder for them."
            )
        inside = (own for own in sorted(path.iterdir()) if not own.name.startswith("."))
        if not (found := [own for own in inside if (is_series(own) if own.is_dir() else split_name(own)[1])]):
            raise FewShotError(f"The folder {path} holds no DICOM series, and no {', '.join(PICTURES + MEDICAL)} file.")
        images += found
    if not images:
        raise FewShotError("There are no images to segment.")
    return images


def is_series(folder: Path) -> bool:
    return any(is_dicom(file) for file in folder.iterdir() if not split_name(file)[1])


def is_dicom(path: Path) -> bool:
    """DICOM files often have no ending, but they all have a mark after their preamble."""
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False
