"""What a file's name says about its format."""

import glob
from collections.abc import Iterable
from pathlib import Path

from napari_fewshot.errors import FewShotError

TIFF, ZARR, VENDORS = (".tif", ".tiff", ".btf"), (".ome.zarr", ".zarr"), (".czi", ".nd2", ".lif")
PICTURES = (*TIFF, ".png", ".jpg", ".jpeg", ".bmp", *ZARR, *VENDORS)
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
    """Put in place of each folder, unless it is a DICOM series, its images and the series directly inside it.

    A pattern stands for the images that it matches, but for those in the folder of `results`.
    """
    images = []
    for path in paths:
        if not path.exists() and glob.escape(str(path)) != str(path):
            found = [Path(own) for own in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207
            found = [own for own in found if not (results and results.resolve() in own.resolve().parents)]
            if not (found := list(filter(_is_image, found))):
                raise FewShotError(f"No image matches {path}.")
            images += found
            continue
        if not path.is_dir() or _is_image(path):
            images.append(path)
            continue
        if results and path.resolve() == results.resolve():
            raise FewShotError(
                f"Results in {path} would be taken for images next time: choose another folder for them."
            )
        inside = (own for own in sorted(path.iterdir()) if not own.name.startswith("."))
        if not (found := list(filter(_is_image, inside))):
            raise FewShotError(f"The folder {path} holds no DICOM series, and no {', '.join(PICTURES + MEDICAL)} file.")
        images += found
    if not images:
        raise FewShotError("There are no images to segment.")
    return list({path.absolute(): path for path in images}.values())


def _is_image(path: Path) -> bool:
    ending = split_name(path)[1]
    return ending in ZARR or is_series(path) if path.is_dir() else bool(ending)


def is_series(folder: Path) -> bool:
    return any(is_dicom(file) for file in folder.iterdir() if not split_name(file)[1])


def is_dicom(path: Path) -> bool:
    """DICOM files often have no ending, but they all have a mark after their preamble."""
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False
