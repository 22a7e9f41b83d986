"""A lab's labelled data: folders that hold images/, and masks/ or labels/."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

import numpy as np

from napari_fewshot.errors import FewShotError
from napari_fewshot.examples import Example, examples_in
from napari_fewshot.image import Image
from napari_fewshot.io import read_image, read_labels
from napari_fewshot.io.names import images_among, is_medical, split_name
from napari_fewshot.labels import MAX_CLASSES, Mask, fit_to_image, label_values
from napari_fewshot.masks import has_object_ids, without_strays
from napari_fewshot.progress import Monitor, Progress

_MASK_ENDINGS = ("_mask", "_masks", "_label", "_labels", "_gt", "_seg")


@dataclass(frozen=True, eq=False)
class Case:
    """A labelled plane or volume of a `folder`."""

    example: Example
    folder: Path

    @property
    def institution(self) -> str:
        """What comes before the first underscore of its name, or else the folder's name."""
        first, underscore, _ = self.example.name.partition("_")
        return first if underscore else self.folder.resolve().name

    @cached_property
    def checksum(self) -> str:
        """The same for the same picture, whatever its name, its type and the order of a scan's axes."""
        pixels, grid = self.example.pixels, self.example.geometry
        pixels = grid.turn(pixels, grid.upright(2)) if grid else pixels
        return hashlib.sha256(pixels.astype(np.float32, order="C").data).hexdigest()[:16]

    def is_among(self, names: Iterable[str]) -> bool:
        """Whether any of `names` is its institution or its folder, or a pattern for its name."""
        own = self.institution, self.folder.resolve().name
        return any(name in own or fnmatchcase(self.example.name, name) for name in names)

    def with_only(self, classes: Iterable[int]) -> "Case":
        """The other classes become background."""
        labels = self.example.labels
        kept = np.where((labels <= 0) | np.isin(labels, list(classes)), labels, 0).astype(labels.dtype)
        return replace(self, example=replace(self.example, labels=kept, objects=None))


def classes_of(cases: Iterable[Case]) -> list[int]:
    return sorted({value for case in cases for value in case.example.values} - {0})


def check_named(cases: Sequence[Case], classes: Iterable[int], names: Iterable[str]) -> None:
    """A slip in a name would let into training what should stay out."""
    if missing := sorted(set(classes) - set(present := classes_of(cases))):
        raise FewShotError(f"No mask has the class {missing[0]}: they have {', '.join(map(str, present))}.")
    for name in names:
        if not any(case.is_among([name]) for case in cases):
            found = ", ".join(sorted({case.institution for case in cases})[:10])
            raise FewShotError(f"No image is of the institution '{name}', or named like that: there are {found}.")


def read_collection(
    folders: Sequence[Path], mode: str | None, axes: str | None, one_class: bool, monitor: Monitor
) -> list[Case]:
    """Read everything, or list all that is wrong. The mode is by default that of the first file."""
    cases: list[Case] = []
    problems: list[str] = []
    for folder in folders:
        pairs, read = _pairs(folder, problems), []
        for done, (image_path, labels_path) in enumerate(pairs):
            monitor.report(Progress(f"Reading {folder.name}", done / len(pairs)))
            mode = mode or ("volume" if is_medical(image_path) else "planes")
            try:
                image, mask = read_image(image_path, axes), read_labels(labels_path)
                labels = without_strays(fit_to_image(mask, image).data)
                read.append((image_path, image, labels, label_values(labels)))
            except FewShotError as error:
                problems.append(str(error) if str(folder) in str(error) else f"{labels_path}: {error}")
        is_one = one_class or _is_one_class([(image, labels, values) for _, image, labels, values in read], mode)
        for path, image, labels, _ in read:
            try:
                found = examples_in(split_name(path)[0], mode or "", image, Mask(labels > 0 if is_one else labels))
                cases += [Case(example, folder) for example in found]
            except FewShotError as error:
                problems.append(f"{path}: {error}")
    if problems:
        raise FewShotError("\n  ".join([f"The collection has {len(problems)} problem(s):", *problems]))
    if not classes_of(cases):
        raise FewShotError("The collection's masks are all empty.")
    return cases


def _is_one_class(read: list[tuple[Image, np.ndarray, list[int]]], mode: str | None) -> bool:
    """Whether a folder's masks number its objects, or mix 0/1 and 0/255."""
    kinds = {tuple(value for value in values if value) for _, _, values in read} - {()}
    if kinds == {(1,), (255,)}:
        return True
    pictures = [(labels, values) for image, labels, values in read if not (image.geometry and image.geometry.is_scan)]
    # A list of classes is much the same from mask to mask, and ids are not.
    is_many = any(len(values) - 1 > MAX_CLASSES[mode or "planes"] for _, values in pictures)
    return (is_many or len(kinds) > len(read) / 2) and any(has_object_ids(labels) for labels, _ in pictures)


def _pairs(folder: Path, problems: list[str]) -> list[tuple[Path, Path]]:
    places = folder / "images", next((folder / own for own in ("masks", "labels") if (folder / own).is_dir()), None)
    if not places[0].is_dir() or places[1] is None:
        problems.append(f"{folder} must hold a folder images/, and a folder masks/ or labels/.")
        return []
    named: list[dict[str, list[Path]]] = [defaultdict(list), defaultdict(list)]
    for files, place in zip(named, places, strict=True):
        try:
            paths = images_among([place])  # type: ignore[list-item]
        except FewShotError as error:
            problems.append(str(error))
            paths = []
        for path in paths:
            stem = split_name(path)[0]
            stems = [stem, *(stem.removesuffix(ending) for ending in _MASK_ENDINGS)] if files is named[1] else []
            files[next((own for own in stems if own in named[0]), stem)].append(path)
    pairs = []
    for stem in sorted({*named[0], *named[1]}):
        images, masks = named[0][stem], named[1][stem]
        if len(images) == len(masks) == 1:
            pairs.append((images[0], masks[0]))
        elif images and masks:
            problems.append(f"Several files have one name: {', '.join(map(str, images + masks))}.")
        else:
            problems += [f"{path} has no {'mask' if images else 'image'} of the same name." for path in images + masks]
    return pairs
