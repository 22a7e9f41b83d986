"""`fewshot segment`."""

from pathlib import Path
from typing import Annotated

import typer

from napari_fewshot.cli import options as opt
from napari_fewshot.cli.bars import progress_bar
from napari_fewshot.cli.model import Recipe
from napari_fewshot.errors import FewShotError
from napari_fewshot.inputs import as_image
from napari_fewshot.labels import BACKGROUND_STROKE


def segment(
    queries: opt.Queries,
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="Where to write <stem>_labels.tif, or .nii.gz and the like for scans."),
    ],
    support: opt.Supports = None,
    model: opt.Model = None,
    mode: opt.Mode = None,
    fine_tune: opt.FineTune = False,
    steps: opt.Steps = None,
    maps: Annotated[
        bool, typer.Option("--maps", help="Also write the GP mean, GP variance, probability and error risk.")
    ] = False,
    objects: Annotated[
        bool, typer.Option("--objects", help="Also write a table of the objects, and their ids.")
    ] = False,
    split: opt.Split = None,
    min_size: opt.MinSize = None,
    by_plane: opt.ByPlane = False,
    png: Annotated[bool, typer.Option("--png", help="Write the labels of single planes as PNG.")] = False,
    zarr: Annotated[bool, typer.Option("--zarr", help="Write OME-Zarr instead of TIFF.")] = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on the workers of this dask scheduler.")
    ] = None,
    threshold: opt.Threshold = None,
    axes: opt.Axes = None,
    spacing: opt.Spacing = None,
    align: opt.Align = None,
    background: opt.Background = BACKGROUND_STROKE,
    one_class: opt.ObjectIds = None,
    scribbles: opt.Scribbles = False,
    device: opt.Device = "auto",
    seed: opt.Seed = None,
    weights: opt.Weights = None,
) -> None:
    """Segment each query. Run it again to resume."""
    from napari_fewshot.results_folder import Outputs, ResultsFolder

    recipe = Recipe(
        support or [],
        model,
        mode,
        threshold,
        align,
        seed,
        axes,
        spacing,
        background,
        one_class,
        scribbles,
        device,
        weights,
    )
    folder, failed = ResultsFolder(out), []
    images = folder.check(queries, recipe.inputs)
    if len(images) == 1:  # refuse a bad file before the seconds that learning takes
        as_image(images[0], axes, spacing)
    segmenter = recipe.build(fine_tune, steps)
    outputs = Outputs(axes, spacing, png, maps, objects, split, min_size, by_plane or None, zarr)
    with progress_bar("Queries") as progress:
        for step in folder.run(segmenter, images, outputs, scheduler=scheduler, progress=progress):
            if step.entry:
                typer.echo(out / step.entry.labels)
            else:
                failed.append(step.image.name)
                typer.echo(step.error, err=True)
            for fact in step.facts:
                typer.echo(f"{step.image}: {fact}", err=True)
    if failed:
        raise FewShotError(f"{len(failed)} of {len(images)} images could not be segmented: {', '.join(failed)}.")
