"""`fewshot segment`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from napari_fewshot.cli import options as opt
from napari_fewshot.cli.bars import progress_bar
from napari_fewshot.cli.model import Recipe
from napari_fewshot.errors import FewShotError
from napari_fewshot.labels import BACKGROUND_STROKE, describe_volumes

if TYPE_CHECKING:
    from napari_fewshot.results_folder import Step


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
    threshold: opt.Threshold = None,
    axes: opt.Axes = None,
    spacing: opt.Spacing = None,
    align: opt.Align = None,
    background: opt.Background = BACKGROUND_STROKE,
    one_class: opt.OneClass = False,
    device: opt.Device = "auto",
    seed: opt.Seed = None,
    weights: opt.Weights = None,
) -> None:
    """Segment each query. Run it again to resume."""
    from napari_fewshot.results_folder import Outputs, ResultsFolder

    recipe = Recipe(
        support or [], model, mode, threshold, align, seed, axes, spacing, background, one_class, device, weights
    )
    folder = ResultsFolder(out)
    images, failures = folder.check(queries, recipe.inputs), 0
    segmenter = recipe.build(fine_tune, steps)
    outputs = Outputs(axes, spacing, png, maps, objects, split, min_size, by_plane or None)
    with progress_bar("Queries") as progress:
        for step in folder.run(segmenter, images, outputs, progress=progress):
            failures += step.error is not None
            if step.entry:
                typer.echo(out / step.entry.labels)
            for line in filter(None, _facts(step)):
                typer.echo(line if step.error else f"{step.image}: {line}", err=True)
    if failures:
        raise FewShotError(f"{failures} of {len(images)} images could not be segmented.")


def _facts(step: "Step") -> list[str | None]:
    """Why an image was left out, or how well a volume was aligned and how large its structures are."""
    if (result := step.result) is None:
        return [f"kept, as it is already {step.entry.state}" if step.entry else step.error]
    facts = [f"alignment quality {max(own.quality for own in result.alignments):.2f}"] if result.alignments else []
    return [", ".join(facts + describe_volumes(result.millilitres, result.styles)), result.warning]
