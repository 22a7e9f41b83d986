"""Making a segmenter from a command's options."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from napari_fewshot.cli.bars import progress_bar
from napari_fewshot.errors import FewShotError, MaskWarning
from napari_fewshot.io import project, read_image, read_labels
from napari_fewshot.io.manifest import Options
from napari_fewshot.io.names import is_medical
from napari_fewshot.labels import BACKGROUND_STROKE, UNKNOWN, Mask, fit_to_image, holds_stroke_as_id, split_saved_paint
from napari_fewshot.masks import without_strays

if TYPE_CHECKING:
    from napari_fewshot.segmenter import Segmenter


@dataclass(frozen=True)
class Recipe:
    """The supports, a project to add them to, and the settings that override the project's if they are not None."""

    supports: list[tuple[Path, Path]]
    model: Path | None
    mode: str | None
    threshold: float | None
    align: bool | None
    seed: int | None
    axes: str | None
    spacing: tuple[float, ...] | None
    background: int
    one_class: bool | None
    scribbles: bool
    device: str
    weights: Path | None

    @property
    def inputs(self) -> list[Path]:
        return [path for pair in self.supports for path in pair] + ([self.model] if self.model else [])

    def build(self, fine_tune: bool = False, steps: int | None = None) -> "Segmenter":
        document = self._document()
        supports = [self._read(*pair, document.options.mode) for pair in self.supports]
        from napari_fewshot import Segmenter  # torch takes seconds to import, so bad arguments are refused first

        model = Segmenter.load(document, device=self.device, weights=self.weights)
        for support, (_, path) in zip(supports, self.supports, strict=True):
            with warnings.catch_warnings(record=True, action="always", category=MaskWarning) as caught:
                model.add_support(**support, spacing=self.spacing, one_class=self.one_class, scribbles=self.scribbles)
            for warning in caught:
                typer.echo(f"{path}: {warning.message}", err=True)
        with progress_bar("Learning") as progress:
            # New supports are checked at once. A project waits for its first image, which a resumed run may not have.
            if supports or not model.supports:
                model.fit(progress=progress)
            if fine_tune or steps:
                model.fine_tune(steps, progress=progress)
        return model

    def _document(self) -> project.Document:
        if self.model:
            old = project.read_for(self.model, self.mode)
        elif self.supports:
            mode = self.mode or ("volume" if is_medical(self.supports[0][0]) else "planes")
            old = project.Document(Options.of(mode=mode), {}, [])
        else:
            raise FewShotError("There is nothing to learn from: give --support IMAGE LABELS, or --model FILE.")
        options = old.options.changed(threshold=self.threshold, align=self.align, seed=self.seed)
        return replace(old, options=options)

    def _read(self, image_path: Path, labels_path: Path, mode: str) -> dict[str, Any]:
        """Read the paint as the panel does."""
        image, mask = read_image(image_path, self.axes), read_labels(labels_path)
        paint = fit_to_image(mask, image, f"labels in {labels_path}")
        if self.scribbles:
            return {"image": image, "labels": Mask(paint.data, classes=mask.classes)}
        paint = replace(paint, data=without_strays(paint.data))
        is_id = self.background == BACKGROUND_STROKE and holds_stroke_as_id(paint.data)
        labels, known = split_saved_paint(paint, mode, UNKNOWN if is_id else self.background)
        return {"image": image, "labels": Mask(labels, classes=mask.classes), "known": known}
