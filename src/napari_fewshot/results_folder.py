"""The results of many images in one folder, with notes that let a run resume and a person review them."""

import hashlib
import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from napari_fewshot import io
from napari_fewshot.errors import AlignmentWarning, Cancelled, FewShotError, reason
from napari_fewshot.image import Image
from napari_fewshot.inputs import Source, as_image, as_mask
from napari_fewshot.io import ome_zarr
from napari_fewshot.io.guards import check_writable, reading, writing
from napari_fewshot.io.manifest import Options
from napari_fewshot.io.names import MEDICAL, ZARR, images_among, is_medical, split_name
from napari_fewshot.labels import MAPS, ClassStyle, Mask, describe_volumes, fit_to_image, label_values
from napari_fewshot.measure.objects import objects_in
from napari_fewshot.measure.splitting import Rule
from napari_fewshot.progress import Monitor, OnProgress, Progress, ShouldCancel
from napari_fewshot.quality.suggestion import NOTHING_LEFT, Suggestion

if TYPE_CHECKING:
    from napari_fewshot.prediction import Prediction
    from napari_fewshot.segmenter import Segmenter
    from napari_fewshot.streaming import Parts

_NOTES = ".review"
_MOST_IN_MEMORY = 2**26  # pixels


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
    zarr: bool = False

    @property
    def ending(self) -> str:
        return ".ome.zarr" if self.zarr else ".tif"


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
    """What became of one `image`: an `error`, or an `entry` with some `facts` for the user.

    It has a `result` too if that was predicted just now, in this process's memory.
    """

    image: Path
    entry: Entry | None = None
    result: "Prediction | None" = None
    error: str | None = None
    facts: tuple[str, ...] = ()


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
        images, others = images_among(map(Path, queries), self.path), list(others)
        inputs = {path.resolve(): path for path in (*images, *others)}
        for path in [*others, *images[: not any(map(Path.exists, images))]]:
            if not path.exists():
                raise FewShotError(f"{path} is not a file or a folder.")
        for path in inputs.keys() & {self.path.resolve(), *self.path.resolve().parents}:
            if split_name(path)[1]:
                raise FewShotError(f"Results cannot be written inside the input {inputs[path]}: choose another folder.")
        stem, count = Counter(split_name(image)[0].casefold() for image in images).most_common(1)[0]
        if count > 1:
            raise FewShotError(f"{count} queries are named '{stem}', so their results would overwrite each other.")
        for image in images:
            for name, ending in product(("labels", "objects", *MAPS), (".tif", ".png", ".ome.zarr")):
                if clash := inputs.get(self._output(image, name, ending).resolve()):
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
        scheduler: str | None = None,
        progress: OnProgress | None = None,
        cancel: ShouldCancel | None = None,
    ) -> Iterator[Step]:
        """Segment files, folders and patterns, a step at a time. What this model has done is not done again.

        With the address of a dask `scheduler`, its workers do it, and large images come last.
        """
        images, monitor, recipe = self.check(queries), Monitor(progress, cancel), model.document.fingerprint
        if scheduler:
            from napari_fewshot.cluster import run_on_cluster  # slow to import

            yield from run_on_cluster(scheduler, self, model, images, outputs, monitor)
            return
        for done, image in enumerate(images):

            def report(own: Progress, done: int = done) -> None:
                stage = f"Segmenting {images[done].name} ({done + 1} of {len(images)})"
                monitor.report(Progress(stage, (done + own.fraction * (own.stage == "Predicting")) / len(images)))

            report(Progress("", 0))
            yield self.attempt(model, image, outputs, recipe, Monitor(report, cancel))

    def attempt(
        self,
        model: "Segmenter",
        image: Path,
        outputs: Outputs,
        recipe: str,
        monitor: Monitor,
        parts: "Callable[[], Parts] | None" = None,
    ) -> Step:
        """Segment one image, whatever goes wrong with it. `parts` says who computes the tiles of a large one."""
        try:
            with reading(image):
                made_by = f"{recipe} {_stamp(image)}"
            return self._kept(image, outputs, made_by) or self._segment(model, image, outputs, made_by, monitor, parts)
        except Cancelled:
            raise
        except (FewShotError, MemoryError, OSError) as error:
            text = str(error) if isinstance(error, FewShotError) else f"{reason(error)}."
            return Step(image, error=text if str(image) in text else f"{image}: {text}")

    def read(self, entry: Entry) -> tuple[Image, np.ndarray]:
        """A result's image, and its labels as they are now."""
        image = as_image(entry.image, entry.outputs.axes, entry.outputs.spacing)
        if image.is_large:
            raise FewShotError(f"{entry.name} is too large to review whole: open it, and paint on the part in view.")
        return image, fit_to_image(as_mask(self.path / entry.labels), image).data

    def correct(self, name: str, labels: Source) -> Entry:
        """Replace a result's labels, and measure its objects again if it has any."""
        entry = self.entry(name)
        image = as_image(entry.image, entry.outputs.axes, entry.outputs.spacing)
        data = fit_to_image(as_mask(labels), image).data
        data = data.astype(np.min_scalar_type(label_values(data)[-1]))
        entry = self._note(entry.model_copy(update={"state": "corrected"}))
        io.write(self.path / entry.labels, Mask(data, image.geometry, entry.styles), image.spatial_axes, image)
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
            digest = hashlib.sha256(np.ascontiguousarray(image.data[...]).data).hexdigest()
            model.add_support(image, data, data >= 0, f"result {digest[:8]}", one_class=False)
        return self._note(entry.model_copy(update={"state": "accepted"}))

    def _kept(self, image: Path, outputs: Outputs, made_by: str) -> Step | None:
        if not (old := self._entry(split_name(image)[0])):
            return None
        if old.state != "predicted" and old.image != image.resolve() and old.image.exists():
            raise FewShotError(f"Its result would overwrite the reviewed one of {old.image}.")
        names = (*MAPS * outputs.maps, *["objects"] * outputs.objects)
        wanted = [self._output(image, name, outputs.ending) for name in names]
        is_current = (old.made_by, old.outputs) == (made_by, outputs) and all(map(Path.exists, wanted))
        is_kept = is_current or old.state != "predicted"
        return Step(image, old, facts=(f"kept, as it is already {old.state}",)) if is_kept else None

    def _segment(
        self,
        model: "Segmenter",
        path: Path,
        outputs: Outputs,
        made_by: str,
        monitor: Monitor,
        parts: "Callable[[], Parts] | None",
    ) -> Step:
        image = as_image(path, outputs.axes, outputs.spacing)
        is_large = image.is_large or math.prod(image.spatial_shape) > _MOST_IN_MEMORY
        if is_large and model.mode == "planes" and not is_medical(path):
            with model.streamed(image, self.path, outputs.maps, monitor, parts and parts()) as streamed:
                ids = ome_zarr.scratch(streamed.folder / "ids", image.spatial_shape, np.int32, image.spatial_axes)
                arrays = streamed.arrays | {"objects": ids}
                return Step(path, self._keep(model, path, image, outputs, made_by, streamed, arrays))
        with warnings.catch_warnings(action="ignore", category=AlignmentWarning):
            result = model.predict(image, progress=monitor.progress, cancel=monitor.cancel)
        arrays = {name: getattr(result, name) for name in ("labels", *MAPS * outputs.maps)}
        sizes = [f"alignment quality {max(own.quality for own in result.alignments):.2f}"] if result.alignments else []
        facts = ", ".join(sizes + describe_volumes(result.millilitres, result.styles)), result.warning
        entry = self._keep(model, path, image, outputs, made_by, result, arrays)
        return Step(path, entry, result, facts=tuple(filter(None, facts)))

    def _keep(
        self,
        model: "Segmenter",
        path: Path,
        image: Image,
        outputs: Outputs,
        made_by: str,
        result: Any,
        arrays: dict[str, Any],
    ) -> Entry:
        """Write a `Prediction`'s or a `Streamed`'s arrays, and its note."""
        best, axes = result.suggestion, image.spatial_axes
        labels = self._output(
            path, "labels", ".png" if outputs.png and axes == "YX" and not image.is_large else outputs.ending
        )
        entry = Entry(
            image=path.resolve(),
            labels=labels.name,
            doubt=result.doubt,
            worth=best.worth if best else 0,
            region=[at if isinstance(at, int) else (at.start, at.stop) for at in (best.region if best else ())],
            axes=axes,
            outputs=outputs,
            options=model.options.changed(split=outputs.split, min_size=outputs.min_size, by_plane=outputs.by_plane),
            styles={value: model.styles[value] for value in result.classes if value in model.styles},
            rules={value: model.rules[value] for value in result.classes if outputs.objects},
            made_by=made_by,
        )
        # The note goes first and comes back last, so a run that is killed in between is not taken for done.
        (self.path / _NOTES / f"{entry.name}.json").unlink(missing_ok=True)
        for name in MAPS if outputs.maps else ():
            values, names = arrays[name], [ClassStyle.name_of(value, entry.styles) for value in result.classes]
            values = values[0] if values.ndim > len(axes) and len(names) == 1 else values
            own, names = ("C" + axes, names) if values.ndim > len(axes) else (axes, [])
            io.write(self._output(path, name, outputs.ending), Mask(values, image.geometry), own, image, names)
        io.write(labels, Mask(arrays["labels"], image.geometry, entry.styles), axes, image)
        if outputs.objects:
            self._write_objects(entry, image, arrays["labels"], arrays.get("objects"))
        return self._note(entry)

    def _write_objects(self, entry: Entry, image: Image, labels: Any, ids: Any = None) -> None:
        found = objects_in(labels, image, defaultdict(Rule, entry.rules), entry.styles, entry.options, ids=ids)
        found.save(self.path / f"{entry.name}_objects.csv")
        path = self._output(entry.image, "objects", entry.outputs.ending)
        io.write(path, Mask(found.ids, image.geometry), image.spatial_axes, image)

    def _output(self, image: Path, name: str, ending: str) -> Path:
        """Scans keep their format, but for DICOM, which becomes NIfTI. Pictures get the `ending`."""
        stem, own = split_name(image)
        ending = own if own in MEDICAL else ".nii.gz" if is_medical(image) else ending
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
    """What changes when a file, or any file of a Zarr image or a DICOM series, is replaced."""
    ending = split_name(image)[1]
    files = (
        image.rglob("*")
        if ending in ZARR
        else [image]
        if ending
        else (image if image.is_dir() else image.parent).iterdir()
    )
    facts = [file.stat() for file in files]
    return f"{image.resolve()} {sum(own.st_size for own in facts)} {max((own.st_mtime_ns for own in facts), default=0)}"
