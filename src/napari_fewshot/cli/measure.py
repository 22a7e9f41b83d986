"""`fewshot measure`."""

from pathlib import Path
from typing import Annotated

import typer

from napari_fewshot.cli import options as opt
from napari_fewshot.errors import FewShotError
from napari_fewshot.inputs import as_image
from napari_fewshot.io import project, read_labels
from napari_fewshot.io.manifest import Options
from napari_fewshot.labels import fit_to_image


def measure(
    image: Annotated[Path, typer.Argument(metavar="IMAGE")],
    labels: Annotated[Path, typer.Argument(metavar="LABELS", help="A mask of the image, with a value per class.")],
    out: Annotated[Path | None, typer.Option(metavar="CSV", help="Write a row per object.")] = None,
    reference: Annotated[
        Path | None, typer.Option(metavar="LABELS", help="Give IoU, Dice and HD95 against it.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .fewshot file with class names, and objects to learn from.")
    ] = None,
    split: opt.Split = None,
    min_size: opt.MinSize = None,
    by_plane: opt.ByPlane = False,
    axes: opt.Axes = None,
    spacing: opt.Spacing = None,
) -> None:
    """Count and measure the objects in a mask, or compare it with a reference."""
    from napari_fewshot.measure import agreement
    from napari_fewshot.measure.objects import objects_in
    from napari_fewshot.measure.splitting import Rules

    if out and out.suffix.lower() != ".csv":
        raise FewShotError(f"{out} must end in .csv.")
    picture, mask = as_image(image, axes, spacing), read_labels(labels)
    mode = "volume" if picture.geometry else "planes"
    document = project.read(model) if model else project.Document(Options.of(mode=mode), {}, [])
    own = document.options.changed(split=split, min_size=min_size, by_plane=by_plane or None)
    data, styles = fit_to_image(mask, picture).data, mask.classes | document.classes
    if reference:
        truth = fit_to_image(read_labels(reference), picture, "reference labels").data
        typer.echo(agreement.describe(agreement.compare(data, truth, picture, own.mode == "planes"), styles))
    if out or not reference:
        found = objects_in(data, picture, Rules(document.used), styles, own)
        if out:
            found.save(out)
        typer.echo(found.describe(styles))
