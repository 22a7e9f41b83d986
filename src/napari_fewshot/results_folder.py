"""The results of many images in one folder, with notes that let a run resume and a person review them."""

import hashlib
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from napari_fewshot import io
from napari_fewshot.errors import AlignmentWarning, Cancelled, FewShotError
from napari_fewshot.image import Image
from napari_fewshot.inputs import Source, as_image, as_mask
from napari_fewshot.io.guards import check_writable, writing
from napari_fewshot.io.manifest import Options
from napari_fewshot.io.names import MEDICAL, images_among, is_medical, split_name
from napari_fewshot.labels import ClassStyle, Mask, fit_to_image, label_values
from napari_fewshot.measure.objects import objects_in
from napari_fewshot.measure.splitting import Rule
from napari_fewshot.progress import Monitor, OnProgress, Progress, ShouldCancel
from napari_fewshot.quality.suggestion import NOTHING_LEFT, Suggestion

if TYPE_CHECKING:
    from napari_fewshot.prediction import Prediction
    from napari_fewshot.segmenter import Segmenter

_NOTES = ".review"
_MAPS = ("gp_mean", "gp_variance", "probability", "error_risk")


@dataclass(frozen=True)
class Outputs:
    """How to read the images, and what to write for each besides its labels. None leaves a setting to the model."""

    axes: str | None = None
    spacing: tuple[float, ...] | None = None
    png: bool = False
    maps: bool = False
    objects: bool = False
    split: bool | None = None
    min_size: float | None = None
    by_plane: bool | None = None


class Entry(BaseModel):
    """The note on one image. `made_by` changes with the model, the outputs and the image's file."""

    format: Literal[1] = 1
    image: Path
    labels: str
    state: Literal["predicted", "corrected", "accepted"] = "predicted"
    doubt: float
    worth: float = 0
    region: list[int | tuple[int, int]] = []
    axes: str
    outputs: Outputs
    options: Options
    styles: dict[int, ClassStyle]
    rules: dict[int, Rule]
    made_by: str

    @property
    def name(self) -> str:
        return split_name(self.image)[0]

    @property
    def turn(self) -> tuple[bool, float]:
        """What results are reviewed in the order of."""
        return self.state == "accepted", -self.doubt

    @property
    def suggestion(self) -> Suggestion | None:
        region = tuple(at if isinstance(at, int) else slice(*at) for at in self.region)
        return Suggestion(self.worth, region, self.axes) if region else None


@dataclass(frozen=True, eq=False)
class Step:
    """What became of one `image`: an `error`, or an `entry` and, unless that was there already, a `result`."""

    image: Path
    entry: Entry | None = None
    result: "Prediction | None" = None
    error: str | None = None


class ResultsFolder:
    """A result that a person has corrected or accepted is never predicted over."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)

    def entries(self) -> list[Entry]:
        """All results, the least certain first, and those that are accepted last."""
        found = (self._entry(note.stem) for note in sorted((self.path / _NOTES).glob("*.json")))
        return sorted(filter(None, found), key=lambda entry: entry.turn)

    def entry(self, name: str) -> Entry:
        if Path(name).name != name or not (entry := self._entry(name)):
            raise FewShotError(f"{self.path} holds no result named '{name}'.")
        return entry

    def suggest(self) -> Entry:
        """The result whose `suggestion` is most worth labelling."""
        if not (left := [entry for entry in self.entries() if entry.suggestion and entry.state == "predicted"]):
            raise FewShotError(NOTHING_LEFT)
        return max(left, key=lambda entry: entry.worth)

    def check(self, queries: Iterable[str | PathLike[str]], others: Iterable[Path] = ()) -> list[Path]:
        """List the images, and refuse, before any work, what would fail at the end or lose one of them or `others`."""
        images = images_among(map(Path, queries), self.path)
        inputs = {path.resolve(): path for path in (*images, *others)}
        for path in inputs.values():
            if not path.exists():
                raise FewShotError(f"{path} is not a file or a folder.")
        stem, count = Counter(split_name(image)[0].casefold() for image in images).most_common(1)[0]
        if count > 1:
            raise FewShotError(f"{count} queries are named '{stem}', so their results would overwrite each other.")
        for image in images:
            for name, png in (("labels", True), *((name, False) for name in ("labels", "objects", *_MAPS))):
                if clash := inputs.get(self._output(image, name, png).resolve()):
                    raise FewShotError(f"A result would overwrite the input {clash}: choose another folder for them.")
        check_writable(self.path)
        check_writable(self.path / _NOTES)
        return images

    def run(
        self,
        model: "Segmenter",
        queries: Iterable[str | PathLike[str]],
        outputs: Outputs = Outputs(),
        *,
        progress: OnProgress | None = None,
        cancel: ShouldCancel | None = None,
    ) -> Iterator[Step]:
        """Segment files and folders of them, a step at a time. What this model has already done is not done again."""
        images, monitor, recipe = self.check(queries), Monitor(progress, cancel), model.document.fingerprint
        for done, image in enumerate(images):
            monitor.report(Progress(f"Segmenting {image.name} ({done + 1} of {len(images)})", done / len(images)))
            try:
                yield self._segment(model, image, outputs, f"{recipe} {_stamp(image)}", cancel)
            except Cancelled:
                raise
            except FewShotError as error:
                yield Step(image, error=str(error) if str(image) in str(error) else f"{image}: {error}")

    def read(self, entry: Entry) -> tuple[Image, np.ndarray]:
        """A result's image, and its labels as they are now."""
        image = as_image(entry.image, entry.outputs.axes, entry.outputs.spacing)
        return image, fit_to_image(as_mask(self.path / entry.labels), image).data

    def correct(self, name: str, labels: Source) -> Entry:
        """Replace a result's labels, and measure its objects again if it has any."""
        entry = self.entry(name)
        image = as_image(entry.image, entry.outputs.axes, entry.outputs.spacing)
        data = fit_to_image(as_mask(labels), image).data
        data = data.astype(np.min_scalar_type(label_values(data)[-1]))
        entry = self._note(entry.model_copy(update={"state": "corrected"}))
        io.write(self.path / entry.labels, Mask(data, image.geometry, entry.styles), image.spatial_axes)
        if entry.outputs.objects:
            self._write_objects(entry, image, data)
        return entry

    def accept(self, name: str, model: "Segmenter | None" = None) -> Entry:
        """Mark a result's labels as right, as their file has them now, and make them a support of `model`."""
        entry = self.entry(name)
        if model is not None or entry.outputs.objects:
            image, data = self.read(entry)
        if entry.outputs.objects:
            self._write_objects(entry, image, data)
        if model is not None:
            # A file's name may be a patient's. This one is not, and lets a second acceptance replace the first.
            digest = hashlib.sha256(np.ascontiguousarray(image.data).data).hexdigest()
            model.add_support(image, data, data >= 0, f"result {digest[:8]}")
        return self._note(entry.model_copy(update={"state": "accepted"}))

    def _segment(
        self, model: "Segmenter", image: Path, outputs: Outputs, made_by: str, cancel: ShouldCancel | None
    ) -> Step:
        if old := self._entry(split_name(image)[0]):
            if old.state != "predicted" and old.image != image.resolve() and old.image.exists():
                raise FewShotError(f"Its result would overwrite the reviewed one of {old.image}.")
            wanted = [self._output(image, name) for name in (*_MAPS * outputs.maps, *["objects"] * outputs.objects)]
            is_current = (old.made_by, old.outputs) == (made_by, outputs) and all(map(Path.exists, wanted))
            if is_current or old.state != "predicted":
                return Step(image, old)
        with warnings.catch_warnings(action="ignore", category=AlignmentWarning):
            result = model.predict(image, axes=outputs.axes, spacing=outputs.spacing, cancel=cancel)
        best, labels = result.suggestion, self._output(image, "labels", outputs.png and result.axes == "YX")
        entry = Entry(
            image=image.resolve(),
            labels=labels.name,
            doubt=result.doubt,
            worth=best.worth if best else 0,
            region=[at if isinstance(at, int) else (at.start, at.stop) for at in (best.region if best else ())],
            axes=result.axes,
            outputs=outputs,
            options=result.options.changed(split=outputs.split, min_size=outputs.min_size, by_plane=outputs.by_plane),
            styles=result.styles,
            rules={value: result.rules[value] for value in result.classes if outputs.objects},
            made_by=made_by,
        )
        # The note goes first and comes back last, so a run that is killed in between is not taken for done.
        (self.path / _NOTES / f"{entry.name}.json").unlink(missing_ok=True)
        for name in _MAPS if outputs.maps else ():
            values = getattr(result, name)
            if values.ndim > len(result.axes) and len(values) == 1:
                values = values[0]
            axes = "C" * (values.ndim - len(result.axes)) + result.axes
            io.write(self._output(image, name), Mask(values, result.geometry), axes)
        if outputs.objects:
            self._write_objects(entry, result.query, result.labels)
        result.save(labels)
        return Step(image, self._note(entry), result)

    def _write_objects(self, entry: Entry, image: Image, labels: np.ndarray) -> None:
        found = objects_in(labels, image, defaultdict(Rule, entry.rules), entry.styles, entry.options)
        found.save(self.path / f"{entry.name}_objects.csv")
        io.write(self._output(entry.image, "objects"), Mask(found.ids, image.geometry), image.spatial_axes)

    def _output(self, image: Path, name: str, png: bool = False) -> Path:
        """Scans keep their format, but for DICOM, which becomes NIfTI."""
        stem, ending = split_name(image)
        if ending not in MEDICAL:
            ending = ".nii.gz" if is_medical(image) else ".png" if png else ".tif"
        return self.path / f"{stem}_{name}{ending.removeprefix('.seg')}"

    def _entry(self, name: str) -> Entry | None:
        """None if the image has no note, or its labels are gone."""
        note = self.path / _NOTES / f"{name}.json"
        try:
            entry = Entry.model_validate_json(note.read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValidationError) as error:
            raise FewShotError(f"{note} is damaged, or from a newer napari-fewshot: delete it or upgrade.") from error
        if Path(entry.labels).name != entry.labels:
            raise FewShotError(f"{note} names labels outside its folder: delete it.")
        return entry if (self.path / entry.labels).exists() else None

    def _note(self, entry: Entry) -> Entry:
        with writing(self.path / _NOTES / f"{entry.name}.json") as partial:
            partial.write_text(entry.model_dump_json(indent=1), encoding="utf-8")
        return entry


def _stamp(image: Path) -> str:
    """What changes when a file, or any file of a DICOM series, is replaced."""
    folder = None if split_name(image)[1] else image if image.is_dir() else image.parent
    facts = [file.stat() for file in (folder.iterdir() if folder else [image])]
    return f"{image.resolve()} {sum(own.st_size for own in facts)} {max((own.st_mtime_ns for own in facts), default=0)}"
