"""`fewshot segment`."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from napari_fewshot.cli.bars import progress_bar
from napari_fewshot.errors import FewShotError
from napari_fewshot.files import read_image, read_labels, write_array
from napari_fewshot.image import Image
from napari_fewshot.labels import BACKGROUND_STROKE, fit_to_image, split_paint
from napari_fewshot.prediction import DEFAULT_THRESHOLD, Prediction

_MAPS = ("gp_mean", "gp_variance", "probability")


def segment(
    queries: Annotated[list[Path], typer.Argument(metavar="QUERY...", help="TIFF or PNG images to segment.")],
    support: Annotated[
        list[tuple[Path, Path]],
        typer.Option(metavar="IMAGE LABELS", help="An example and its mask. Repeat for more."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write <stem>_labels.tif.")],
    mode: Annotated[str, typer.Option(help="'planes' segments each plane on its own.")] = "planes",
    fine_tune: Annotated[bool, typer.Option("--fine-tune", help="Train a GP-UNet first, for a minute.")] = False,
    steps: Annotated[int | None, typer.Option(min=1, help="Fine-tune for this many steps, repeatably.")] = None,
    maps: Annotated[bool, typer.Option("--maps", help="Also write the GP mean, GP variance and probability.")] = False,
    png: Annotated[bool, typer.Option("--png", help="Write the labels of single planes as PNG.")] = False,
    threshold: Annotated[float, typer.Option(min=0, max=1, help="Least probability of an object.")] = DEFAULT_THRESHOLD,
    axes: Annotated[str | None, typer.Option(help="The images' axes, such as ZCYX. By default the files'.")] = None,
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
    examples = [_read_support(*pair, axes, background, one_class) for pair in support]
    from napari_fewshot import Segmenter  # torch takes seconds to import, so bad arguments are refused first

    model = Segmenter(mode, device=device, seed=seed, weights=weights)
    for image, labels, known in examples:
        model.add_support(image.data, labels, known, axes=image.axes)
    with progress_bar("Learning") as progress:
        model.fit(progress=progress)
        if fine_tune or steps:
            model.fine_tune(steps, progress=progress)
    failures = 0
    for number, query in enumerate(queries, 1):
        try:
            with progress_bar(f"{query.name} ({number}/{len(queries)})") as progress:
                result = model.predict(query, axes=axes, progress=progress)
            typer.echo(_write(result, out / query.stem, threshold, png, maps))
        except FewShotError as error:
            failures += 1
            typer.echo(error if str(query) in str(error) else f"{query}: {error}", err=True)
    if failures:
        raise FewShotError(f"{failures} of {len(queries)} images could not be segmented.")


def _check_paths(queries: list[Path], supports: list[Path], out: Path) -> None:
    """Refuse, before any work, what would fail at the end or lose a file."""
    inputs = {path.resolve(): path for path in (*queries, *supports)}
    for path in inputs.values():
        if not path.is_file():
            raise FewShotError(f"{path} is not a file.")
    stem, count = Counter(query.stem.casefold() for query in queries).most_common(1)[0]
    if count > 1:
        raise FewShotError(f"{count} queries are named '{stem}', so their results would overwrite each other.")
    for query in queries:
        for ending in ("labels.png", *(f"{name}.tif" for name in ("labels", *_MAPS))):
            if clash := inputs.get((out / f"{query.stem}_{ending}").resolve()):
                raise FewShotError(f"A result would overwrite the input {clash}: choose another --out.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise FewShotError(f"Results cannot be written to {out}: {error.strerror}.") from error


def _read_support(
    image_path: Path, labels_path: Path, axes: str | None, background: int, one_class: bool
) -> tuple[Image, np.ndarray, np.ndarray]:
    """Read the paint as the panel does."""
    image = read_image(image_path, axes)
    paint = fit_to_image(read_labels(labels_path), image, f"labels in {labels_path}")
    plane = tuple(paint.axes.index(axis) for axis in "YX")
    painted = paint.data.any(plane, keepdims=True) | (not paint.stack_shape)
    # Among the ids of single objects, the default stroke value is just another object.
    stroke = 0 if one_class and background == BACKGROUND_STROKE and (paint.data == background - 1).any() else background
    scribbled = (paint.data == stroke).any(plane, keepdims=True) & bool(stroke)
    labels, known = split_paint(paint.data, painted & ~scribbled, stroke)
    return image, labels > 0 if one_class else labels, known


def _write(result: Prediction, stem: Path, threshold: float, png: bool, maps: bool) -> Path:
    path = Path(f"{stem}_labels.{'png' if png and result.axes == 'YX' else 'tif'}")
    for name in _MAPS if maps else ():
        values = getattr(result, name)
        if values.ndim > len(result.axes) and len(values) == 1:
            values = values[0]
        write_array(Path(f"{stem}_{name}.tif"), values, "C" * (values.ndim - len(result.axes)) + result.axes)
    write_array(path, result.labels_at(threshold), result.axes)
    return path
