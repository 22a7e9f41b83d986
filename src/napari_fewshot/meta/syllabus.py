"""From a collection to a course: what is kept out, what is validated on, and what the design leaves to the data."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from napari_fewshot.channels import shared_count
from napari_fewshot.collection import Case, check_named, classes_of
from napari_fewshot.device import Hardware
from napari_fewshot.errors import FewShotError
from napari_fewshot.io.manifest import Design
from napari_fewshot.networks.learner import Learner
from napari_fewshot.planes.plane import TILE, Plane, Reference, ScaledPlane
from napari_fewshot.progress import Monitor
from napari_fewshot.recipes import plane_course, volume_course
from napari_fewshot.recipes.affine_head import halved
from napari_fewshot.recipes.course import Course
from napari_fewshot.recipes.paper_unet import plane_network
from napari_fewshot.recipes.plane_course import Picture, PlaneCourse, Task
from napari_fewshot.recipes.prototype_net import PrototypeNet
from napari_fewshot.recipes.volume_course import Subject, VolumeCourse, one_hot
from napari_fewshot.volumes.scan import Scan
from napari_fewshot.volumes.support import VolumeSupport

_MOST_CELLS = 2**19
_ONE_IN = {"planes": 8, "volume": 4}


def base_cases(cases: list[Case], design: Design) -> tuple[list[Case], Design]:
    """All that training may see, and the design with whatever was left to the data filled in."""
    check_named(cases, design.classes + design.novel, design.hold_out)
    if both := set(design.classes) & set(design.novel):
        raise FewShotError(f"The class {min(both)} cannot be both a base class and a novel one.")
    # A copy under another name is held out too.
    held = {case.checksum for case in cases if case.is_among(design.hold_out)}
    cases = [case for case in cases if case.checksum not in held]
    classes = set(design.classes or classes_of(cases)) - set(design.novel)
    if design.mode == "volume" and design.variant == "supervised":
        classes |= set(design.novel)
    cases = [case.with_only(classes) for case in cases]
    if len(cases) < 2 or not classes_of(cases):
        raise FewShotError("Training needs two images with a base class, besides those that are held out.")
    design = design.changed(classes=classes_of(cases))
    return cases, _with_grid(cases, design) if design.mode == "volume" else design


def course_for(
    cases: list[Case], design: Design, hardware: Hardware, seed: int, weights: Path | None, monitor: Monitor
) -> Course:
    random = np.random.default_rng(seed % 2**64)
    held = _validated(cases, design.mode, random)
    if design.mode == "planes":
        learner = Learner(lambda: plane_network(design, (weights, monitor)), hardware, seed)
        return PlaneCourse(learner, design, _tasks(cases, held), plane_course.META_RATE)
    learner = Learner(lambda: PrototypeNet(design, (weights, monitor)), hardware, seed)
    subjects = {case: _subject(case, design) for case in cases if case not in held}
    if not any((own.labels > 0).any() for own in subjects.values()):
        raise FewShotError("No base class lies on the grid: give it a larger --size or --spacing.")
    if (head := learner.network.affine) is not None:
        institutions = _grouped(list(subjects), lambda case: case.institution)
        chosen = institutions[random.integers(len(institutions))]
        for case in chosen:
            head.atlas += halved(one_hot(subjects[case].labels, len(design.classes) + 1))[..., 1:] / len(chosen)
    checked = [_subject(case, design) for case in held]
    return VolumeCourse(learner, design, list(subjects.values()), checked, volume_course.META_RATE)


def _tasks(cases: list[Case], held: list[Case]) -> list[Task]:
    """Each class of each folder."""
    tasks = []
    for own in _grouped(cases, lambda case: case.folder):
        pictures = _pictures(own)
        for value in classes_of(case for case in own if case not in held):
            found = [case for case in own if value in case.example.values]
            split = ([pictures[case] for case in found if (case in held) == side] for side in (False, True))
            tasks.append(Task(value, *split))
    return tasks


def _subject(case: Case, design: Design) -> Subject:
    own = VolumeSupport(case.example)
    scan = Scan(own.voxels, own.geometry, design.normal)
    return Subject.of(scan, own.positions(design.normal, design.classes), design)


def _validated(cases: list[Case], mode: str, random: np.random.Generator) -> list[Case]:
    """A share of each folder's cases, but never the last two that show a class."""
    held: list[Case] = []
    for own in _grouped(cases, lambda case: case.folder):
        quota = len(held) + round(len(own) / _ONE_IN[mode])
        left = Counter(value for case in own for value in case.example.values)
        for case in (own[position] for position in random.permutation(len(own))):
            if len(held) == quota:
                break
            if all(left[value] > 2 for value in case.example.values):
                held.append(case)
                left.subtract(case.example.values)
    return held


def _grouped(cases: list[Case], key: Callable[[Case], Hashable]) -> list[list[Case]]:
    groups = defaultdict(list)
    for case in cases:
        groups[key(case)].append(case)
    return list(groups.values())


def _pictures(cases: list[Case]) -> dict[Case, Picture]:
    """On the intensity scale that prediction uses."""
    pictures = {}
    for own in _grouped(cases, lambda case: len(case.example.pixels)):
        planes = [Plane(replace(case.example.image, pixel_size=None, channel_names=())) for case in own]
        reference = Reference.of(planes)
        for case, plane in zip(own, planes, strict=True):
            scaled = ScaledPlane(plane, reference, TILE)
            pixels = torch.from_numpy(scaled.scaled(scaled.read((slice(None), slice(None)))))
            pictures[case] = Picture(pixels.half(), torch.from_numpy(case.example.labels))
    return pictures


def _with_grid(cases: list[Case], design: Design) -> Design:
    """By default, the grid covers the usual field of view, with the usual voxels as far as memory allows."""
    channels = shared_count((len(case.example.pixels) for case in cases), "scans")
    normal = cases[0].example.image.grid.slice_normal
    grids = [case.example.image.grid.upright(normal) for case in cases]
    field = np.median([grid.spacing * grid.shape for grid in grids], 0)
    wanted = field / design.spacing if design.spacing else np.median([grid.shape for grid in grids], 0)
    size = np.array(design.size or (np.round(wanted / 16).clip((1, 2, 2), 32) * 16).astype(int))
    while not (design.size or design.spacing) and math.prod(size) > _MOST_CELLS:
        size[np.argmax(np.where(size > 32, size / field, 0))] -= 16
    if size.max() < 32:
        raise FewShotError("The grid needs 32 cells along at least one axis.")
    spacing = design.spacing or (field / size).tolist()
    return design.changed(size=size.tolist(), spacing=spacing, normal=normal, channels=channels)
