"""Turning a project file's examples back into layers that can be painted on."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from napari_fewshot.errors import FewShotError
from napari_fewshot.examples import Example
from napari_fewshot.gui.opening import image_layers
from napari_fewshot.gui.project import Project
from napari_fewshot.gui.source import part_of
from napari_fewshot.gui.workspace import Workspace
from napari_fewshot.image import PlaneIndex
from napari_fewshot.io.project import Document
from napari_fewshot.labels import BACKGROUND_STROKE, split_volume_paint

_Place = tuple[Workspace, list[PlaneIndex]]


def restore(project: Project, document: Document) -> None:
    """Make the document's classes and supports the project's. Layers that held the old supports are hidden."""
    groups = defaultdict(list)
    for example in document.examples:
        groups[example.name, example.mode, example.pixels.shape, example.pixels.dtype, bool(example.contrast)].append(
            example
        )
        if not example.is_complete and _holds_stroke(example):
            raise FewShotError(
                f"The panel cannot show '{example.title}': it is partly painted, with the id 253 or 254."
            )
    for workspace in project.workspaces:
        if workspace.paint is not None:
            workspace.paint.layer.visible = False
        workspace.use_labels(None)
    project.classes.clear()
    project.classes.update(document.classes)
    # The last one stays in hand, and sets the mode.
    for examples in sorted(groups.values(), key=lambda own: own[0].mode == document.options.mode):
        workspace, indices = _among_open_images(project, examples) or _as_new_image(project, examples)
        _paint(project, workspace, dict(zip(indices, examples, strict=True)))
    if not project.classes:
        project.classes.add()
    project.restyle()


def _among_open_images(project: Project, examples: list[Example]) -> _Place | None:
    """An unpainted image that has the examples' very pixels, at their positions."""
    first = examples[0]
    for layer in project.images():
        workspace = project.workspace_of(layer)
        if (workspace.paint and workspace.paint.layer.data.any()) or (first.geometry and not workspace.is_single_stack):
            continue
        try:
            pixels, stack = workspace.source.pixels(), workspace.source.grid.stack_shape
        except FewShotError:
            continue
        if workspace.source.is_slide:
            continue
        if first.geometry:
            found = [pixels.whole()] if first.geometry.matches(pixels.images[0].grid) else []
        else:
            inside = (own for own in examples if len(own.index) == len(stack) and np.less(own.index, stack).all())
            found = [pixels.plane(own.index) for own in inside]
        same = (np.array_equal(a.data, b.pixels, equal_nan=True) for a, b in zip(found, examples, strict=True))
        if len(found) == len(examples) and all(same):
            return workspace, [example.index for example in examples]
    return None


def _as_new_image(project: Project, examples: list[Example]) -> _Place:
    """The volume, or the painted planes as a stack."""
    first = examples[0]
    if grid := first.geometry:
        data, axes = first.pixels, "C" + "".join("XYZ"[abs(direction).argmax()] for direction in grid.directions)
    else:
        data, axes = np.stack([example.pixels for example in examples], 1), "CTYX"
        data, axes = (data[:, 0], "CYX") if len(examples) == 1 else (data, axes)
    if len(data) == 1:
        data, axes = data[0], axes[1:]
    elif len(data) == 3 and data.dtype == np.uint8:
        data, axes = np.moveaxis(data, 0, -1), axes[1:] + "C"
    image = replace(first.image, data=data, axes=axes)
    if first.contrast:
        image = replace(image, outer_contrast=lambda index: examples[sum(index)].contrast)
    main, *channels = made = image_layers(first.name, image)
    project.add_images(made)
    workspace = project.workspace_of(main)
    workspace.source.channels = channels
    return workspace, [()] if len(examples) == 1 else [(position,) for position in range(len(examples))]


def _paint(project: Project, workspace: Workspace, examples: dict[PlaneIndex, Example]) -> None:
    first, source = next(iter(examples.values())), workspace.source
    project.choose_image(source.layer)
    is_numbered = all(own.objects is not None and max(own.values) <= 1 for own in examples.values())
    paints = {index: _as_paint(example, is_numbered) for index, example in examples.items()}
    array = source.blank(np.min_scalar_type(max(int(paint.max()) for paint, _ in paints.values())))
    for index, (paint, _) in paints.items():
        turned = first.geometry.turn(paint, source.placement.shown) if first.geometry and source.placement else paint
        part_of(array, index)[:] = turned
    workspace.mode = first.mode
    workspace.use_labels(None)
    own = workspace.new_paint(array.data)
    own.is_numbered, own.holds_stroke = is_numbered, any(map(_holds_stroke, examples.values()))
    project.refresh(thorough=True)
    for index, support in workspace.supports().items():
        support.enabled, support.strokes_only = examples[index].enabled, paints[index][1]
        # One that follows from its paint goes on doing so.
        support.chosen_complete = None if support.complete == examples[index].is_complete else not support.complete
    project.go_to(workspace, next(iter(examples)))


def _as_paint(example: Example, is_numbered: bool) -> tuple[np.ndarray, bool]:
    """Paint that gives the example's labels again, and whether only its strokes may count."""
    labels = example.labels
    objects = np.where(labels > 0, example.objects if is_numbered else labels, 0).astype(np.int64)  # type: ignore[arg-type]
    if example.is_complete:
        if not objects.any():  # it takes some paint to be a support
            objects.flat[0] = BACKGROUND_STROKE
        return objects, False
    for axis in range(3) if example.geometry else ():
        within = tuple(other for other in range(3) if other != axis)
        whole = (labels >= 0).all(within, keepdims=True) & (labels > 0).any(within, keepdims=True)
        paint = np.where((labels == 0) & ~whole, BACKGROUND_STROKE, objects)
        if whole.any() and np.array_equal(split_volume_paint(paint, False)[1], labels >= 0):
            return paint, False
    paint = np.where(labels == 0, BACKGROUND_STROKE, objects)
    return paint, bool(example.geometry) and not np.array_equal(split_volume_paint(paint, False)[1], labels >= 0)


def _holds_stroke(example: Example) -> bool:
    return bool({BACKGROUND_STROKE - 1, BACKGROUND_STROKE} & set(example.values))
