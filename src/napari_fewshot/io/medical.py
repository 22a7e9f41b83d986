"""NIfTI, NRRD, MetaImage and DICOM, through SimpleITK. Arrays are in its order: the file's last axis first."""

import gzip
import math
from pathlib import Path
from typing import Any

import lazy_loader
import numpy as np

from napari_fewshot.errors import FewShotError
from napari_fewshot.geometry import Geometry
from napari_fewshot.image import MAX_VOXELS
from napari_fewshot.io import segments
from napari_fewshot.io.guards import reading, writing
from napari_fewshot.io.names import split_name
from napari_fewshot.labels import Mask

sitk = lazy_loader.load("SimpleITK")


def read(path: Path) -> Mask:
    """Read one volume with its geometry and, from a Slicer segmentation, its classes. No other header field is kept."""
    with reading(path):
        ending = split_name(path)[1]
        image = _read_file(path, ending) if ending else _read_series(path)
        data, fields = sitk.GetArrayFromImage(image), {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
        layered = image.GetNumberOfComponentsPerPixel() > 1
        data, classes = segments.read(data if layered else data[..., None], fields, path)
        if data.shape[-1] > 1:
            raise FewShotError(f"{path} is 4D, with {data.shape[-1]} values per voxel: save one volume on its own.")
        affine = np.eye(4)
        affine[:3, :3] = (np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing())[:, ::-1]
        affine[:3, 3] = image.GetOrigin()
        return Mask(data[..., 0], Geometry(data.shape[:3], affine), classes)


def write(path: Path, values: Mask, axes: str) -> None:
    """Write a volume, or one for each position of a leading C axis."""
    data, ending = values.data, split_name(path)[1]
    if sorted(axes.removeprefix("C")) != list("XYZ"):
        raise FewShotError(f"{path.name} would hold a volume, but this has the axes {axes}: save it as .tif.")
    geometry = values.geometry or Geometry.of_spacing(data.shape[-3:], None, axes[-3:])

    def placed(volume: np.ndarray) -> Any:
        image = sitk.GetImageFromArray(volume)
        image.SetSpacing(geometry.spacing[::-1].tolist())
        image.SetDirection(geometry.directions[::-1].T.ravel().tolist())
        image.SetOrigin(geometry.affine[:3, 3].tolist())
        return image

    image = placed(data) if data.ndim == 3 else sitk.JoinSeries([placed(volume) for volume in data])
    for key, text in segments.fields(values).items() if ending == ".seg.nrrd" else ():
        image.SetMetaData(key, text)
    with writing(path) as partial:
        # ITK knows only endings in lower case, and does not report a NIfTI file that it could not finish.
        known = partial.with_name(split_name(path)[0] + ending)
        sitk.WriteImage(image, known, useCompression=True, compressionLevel=1)
        _check_length(known, ending, _header(known), OSError("the disk may be full"))
        known.replace(partial)


def _header(path: Path) -> Any:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _read_file(path: Path, ending: str) -> Any:
    reader = _header(path)
    size = reader.GetSize()
    if (volumes := math.prod(size[3:])) > 1:
        raise FewShotError(f"{path} is 4D, with {volumes} volumes: save the one to segment on its own.")
    if len(size) < 3 or min(size[:3]) < 2:
        raise FewShotError(f"{path} holds a single slice, not a volume.")
    _check_size(path, math.prod(size) * reader.GetNumberOfComponents())
    _check_length(path, ending, reader, FewShotError(f"{path} is cut short: copy it again."))
    image = reader.Execute()
    return image[(slice(None),) * 3 + (0,) * (len(size) - 3)] if len(size) > 3 else image


def _check_size(path: Path, voxels: int) -> None:
    if voxels > MAX_VOXELS:
        raise FewShotError(f"{path} has {voxels:,} voxels, and the limit is {MAX_VOXELS:,}.")


def _check_length(path: Path, ending: str, header: Any, error: Exception) -> None:
    """ITK fills what is missing from a NIfTI file with zeros."""
    if ending.startswith(".nii"):
        voxels = math.prod(header.GetSize()) * header.GetNumberOfComponents()
        end = int(float(header.GetMetaData("vox_offset"))) + voxels * int(header.GetMetaData("bitpix")) // 8
        with gzip.open(path) if ending == ".nii.gz" else path.open("rb") as file:
            try:
                file.seek(end - 1)
                whole = bool(file.read(1))
            except EOFError:
                whole = False
        if not whole:
            raise error


def _read_series(path: Path) -> Any:
    """The one DICOM series in a folder, or the series to which a file belongs."""
    folder = path if path.is_dir() else path.parent
    reader = sitk.ImageSeriesReader()
    if path.is_dir():
        found = reader.GetGDCMSeriesIDs(str(folder))
    elif (header := _header(path)).GetSize()[2] > 1:
        return _read_file(path, "")
    else:
        found = (header.GetMetaData("0020|000e").strip("\0 "),)
    if not found:
        raise FewShotError(f"The folder {path} holds no DICOM series.")
    if len(found) > 1:
        raise FewShotError(f"The folder {path} holds {len(found)} DICOM series: choose a file of the one you want.")
    files = reader.GetGDCMSeriesFileNames(str(folder), found[0])
    if len(files) == 1:
        return _read_file(Path(files[0]), "")
    headers = [_header(Path(file)) for file in files]
    _check_size(path, sum(math.prod(header.GetSize()) for header in headers))
    _check_slices(path, headers)
    reader.SetFileNames(files)
    return reader.Execute()


def _check_slices(path: Path, headers: list[Any]) -> None:
    """ITK spreads any slices evenly, which would put them in the wrong places."""
    directions = np.array([header.GetDirection() for header in headers])
    if np.ptp(directions, axis=0).max() > 1e-3:
        raise FewShotError(f"The slices of {path} are not parallel, as in a localiser, so they make no volume.")
    places = np.array([header.GetOrigin() for header in headers]) @ directions[0].reshape(3, 3)
    # GDCM sorts slices by position, unless two have the same.
    gaps = np.diff(np.sort(places[:, 2]))
    if gaps.min() < 1e-3:
        raise FewShotError(f"{path} has several images at one position: it is a 4D series, or holds copies.")
    if gaps.max() > 1.1 * gaps.min():
        raise FewShotError(f"{path} has missing slices: they are {gaps.min():.3g} to {gaps.max():.3g} mm apart.")
    if np.ptp(places[:, :2], axis=0).max() > max(headers[0].GetSpacing()[:2]):
        raise FewShotError(f"The slices of {path} are sheared by a gantry tilt: convert it to NIfTI on a square grid.")
