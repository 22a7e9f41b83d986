"""What a file's name says about its format."""

from pathlib import Path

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


def is_dicom(path: Path) -> bool:
    """DICOM files often have no ending, but they all have a mark after their preamble."""
    try:
        with path.open("rb") as file:
            return file.read(132)[128:] == b"DICM"
    except OSError:
        return False
