"""`fewshot suggest`."""

import typer

from napari_fewshot.cli import options as opt
from napari_fewshot.cli.bars import progress_bar
from napari_fewshot.cli.model import Recipe
from napari_fewshot.io.names import images_among
from napari_fewshot.labels import BACKGROUND_STROKE


def suggest(
    queries: opt.Queries,
    support: opt.Supports = None,
    model: opt.Model = None,
    mode: opt.Mode = None,
    axes: opt.Axes = None,
    spacing: opt.Spacing = None,
    background: opt.Background = BACKGROUND_STROKE,
    one_class: opt.ObjectIds = None,
    scribbles: opt.Scribbles = False,
    device: opt.Device = "auto",
    weights: opt.Weights = None,
) -> None:
    """Name the image, plane and region that are most worth labelling."""
    images = images_among(queries)
    segmenter = Recipe(
        support or [], model, mode, None, None, None, axes, spacing, background, one_class, scribbles, device, weights
    ).build()
    with progress_bar("Queries") as progress:
        best = segmenter.suggest(*images, axes=axes, spacing=spacing, progress=progress)
    typer.echo(f"{images[best.image]}: {best}")
