"""`fewshot segment`."""

import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from napari_fewshot.cli.bars import progress_bar
from napari_fewshot.errors import AlignmentWarning, FewShotError
from napari_fewshot.image import Image
from napari_fewshot.io import read_image, read_labels, write
from napari_fewshot.io.names import MEDICAL, is_medical, split_name
from napari_fewshot.labels import (
    BACKGROUND_STROKE,
    UNKNOWN,
    ClassStyle,
    Mask,
    fit_to_image,
    is_complete_volume,
    split_paint,
    split_volume_paint,
)
from napari_fewshot.prediction import DEFAULT_THRESHOLD, Prediction

_MAPS = ("gp_mean", "gp_variance", "probability")


def segment(
    queries: Annotated[
        list[Path], typer.Argument(metavar="QUERY...", help="Images, scans or DICOM folders to segment.")
    ],
    support: Annotated[
        list[tuple[Path, Path]],
        typer.Option(metavar="IMAGE LABELS", help="An example and its mask. Repeat for more."),
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where to write <stem>_labels.tif, or .nii.gz and the like for scans.")
    ],
    mode: Annotated[str | None, typer.Option(help="planes or volume. By default volume for medical files.")] = None,
    fine_tune: Annotated[bool, typer.Option("--fine-tune", help="Train a GP-UNet first, for a minute or two.")] = False,
    steps: Annotated[int | None, typer.Option(min=1, help="Fine-tune for this many steps, repeatably.")] = None,
    maps: Annotated[bool, typer.Option("--maps", help="Also write the GP mean, GP variance and probability.")] = False,
    png: Annotated[bool, typer.Option("--png", help="Write the labels of single planes as PNG.")] = False,
    threshold: Annotated[float, typer.Option(min=0, max=1, help="Least probability of an object.")] = DEFAULT_THRESHOLD,
    axes: Annotated[str | None, typer.Option(help="The images' axes, such as ZCYX. By default the files'.")] = None,
    spacing: Annotated[
        tuple[float, float, float] | None, typer.Option(help="The voxel size of TIFF stacks, in mm.")
    ] = None,
    align: Annotated[bool, typer.Option(help="Register volumes, or only centre them on each other.")] = True,
    background: Annotated[
        int, typer.Option(min=1, help="The value of background strokes. A plane that has any is scribbles.")
    ] = BACKGROUND_STROKE,
    one_class: Annotated[bool, typer.Option("--one-class", help="Take all objects in the masks as class 1.")] = False,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    seed: Annotated[int, typer.Option(help="Seeds all sampling and training.")] = 0,
    weights: Annotated[Path | None, typer.Option(metavar="DIR", help="A folder with the encoders.")] = None,
) -> None:
    """Learn from the supports, and segment each query."""
    _check_paths(queries, [path for pair in support for path in pair], out)
    mode = mode or ("volume" if is_medical(support[0][0]) else "planes")
    examples = [_read_support(*pair, mode, axes, background, one_class) for pair in support]
    from napari_fewshot import Segmenter  # torch takes seconds to import, so bad arguments are refused first

    model = Segmenter(mode, device=device, seed=seed, weights=weights, align=align)
    for example in examples:
        model.add_support(*example, spacing=spacing)
    with progress_bar("Learning") as progress:
        model.fit(progress=progress)
        if fine_tune or steps:
            model.fine_tune(steps, progress=progress)
    failures = 0
    for number, query in enumerate(queries, 1):
        try:
            with (
                progress_bar(f"{query.name} ({number}/{len(queries)})") as progress,
                warnings.catch_warnings(action="ignore", category=AlignmentWarning),
            ):
                result = model.predict(query, axes=axes, spacing=spacing, progress=progress)
            typer.echo(_write(result, query, out, threshold, png, maps))
            _report(result, query, threshold)
        except FewShotError as error:
            failures += 1
            typer.echo(error if str(query) in str(error) else f"{query}: {error}", err=True)
    if failures:
        raise FewShotError(f"{failures} of {len(queries)} images could not be segmented.")


def _check_paths(queries: list[Path], supports: list[Path], out: Path) -> None:
    """Refuse, before any work, what would fail at the end or lose a file."""
    inputs = {path.resolve(): path for path in (*queries, *supports)}
    for path in inputs.values():
        if not path.exists():
            raise FewShotError(f"{path} is not a file or a folder.")
    stem, count = Counter(split_name(query)[0].casefold() for query in queries).most_common(1)[0]
    if count > 1:
        raise FewShotError(f"{count} queries are named '{stem}', so their results would overwrite each other.")
    for query in queries:
        for name, png in (("labels", True), *((name, False) for name in ("labels", *_MAPS))):
            if clash := inputs.get(_output(query, out, name, png).resolve()):
                raise FewShotError(f"A result would overwrite the input {clash}: choose another --out.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise FewShotError(f"Results cannot be written to {out}: {error.strerror}.") from error


def _read_support(
    image_path: Path, labels_path: Path, mode: str, axes: str | None, background: int, one_class: bool
) -> tuple[Image, Mask, np.ndarray]:
    """Read the paint as the panel does."""
    image, mask = read_image(image_path, axes), read_labels(labels_path)
    paint = fit_to_image(mask, image, f"labels in {labels_path}")
    # In a run of ids, such as single objects' or FreeSurfer's, the default stroke value is just another id.
    is_id = background == BACKGROUND_STROKE and (paint.data == background - 1).any()
    stroke = UNKNOWN if is_id else background
    if mode == "volume":
        data = paint.volume()[0]
        labels, known = split_volume_paint(data, is_complete_volume(data, stroke), stroke)
    else:
        plane = tuple(paint.axes.index(axis) for axis in "YX")
        painted = paint.data.any(plane, keepdims=True) | (not paint.stack_shape)
        labels, known = split_paint(paint.data, painted & ~(paint.data == stroke).any(plane, keepdims=True), stroke)
    return image, Mask(labels > 0) if one_class else Mask(labels, classes=mask.classes), known


def _output(query: Path, out: Path, name: str, png: bool = False) -> Path:
    """Scans keep their format, but for DICOM, which becomes NIfTI."""
    stem, ending = split_name(query)
    if ending not in MEDICAL:
        ending = ".nii.gz" if is_medical(query) else ".png" if png else ".tif"
    return out / f"{stem}_{name}{ending.removeprefix('.seg')}"


def _write(result: Prediction, query: Path, out: Path, threshold: float, png: bool, maps: bool) -> Path:
    for name in _MAPS if maps else ():
        values = getattr(result, name)
        if values.ndim > len(result.axes) and len(values) == 1:
            values = values[0]
        axes = "C" * (values.ndim - len(result.axes)) + result.axes
        write(_output(query, out, name), Mask(values, result.geometry), axes)
    path = _output(query, out, "labels", png and result.axes == "YX")
    write(path, Mask(result.labels_at(threshold), result.geometry, result.styles), result.axes)
    return path


def _report(result: Prediction, query: Path, threshold: float) -> None:
    """Say on standard error how well a volume was aligned, and how large its structures are."""
    facts = [f"alignment quality {max(own.quality for own in result.alignments):.2f}"] if result.alignments else []
    for value, size in result.millilitres_at(threshold).items():
        facts.append(f"{result.styles.get(value, ClassStyle.default(value)).name} {size:.4g} mL")
    for line in filter(None, (", ".join(facts), result.warning)):
        typer.echo(f"{query}: {line}", err=True)
