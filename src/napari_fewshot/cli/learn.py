"""`fewshot learn`."""

from pathlib import Path
from typing import Annotated

import typer

from napari_fewshot.cli import options as opt
from napari_fewshot.cli.bars import progress_bar
from napari_fewshot.cli.model import Recipe
from napari_fewshot.errors import FewShotError
from napari_fewshot.io import project
from napari_fewshot.labels import BACKGROUND_STROKE


def learn(
    support: opt.Supports = None,
    model: opt.Model = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the project as this .fewshot file.")] = None,
    mode: opt.Mode = None,
    fine_tune: opt.FineTune = False,
    steps: opt.Steps = None,
    discard_tuning: Annotated[bool, typer.Option("--discard-tuning", help="Drop the project's network.")] = False,
    check: Annotated[bool, typer.Option(help="Score the model on held-out paint.")] = True,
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
    """Learn from the supports, save them as a project, and say how good the model is."""
    if out:
        project.check_name(out)
    if discard_tuning and (fine_tune or steps):
        raise FewShotError("--discard-tuning would drop the new network too: give it or --fine-tune, not both.")
    segmenter = Recipe(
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
    ).build(fine_tune, steps)
    if discard_tuning:
        segmenter.discard_fine_tuning()
    if out:
        segmenter.save(out)
        typer.echo(f"Saved {out}. {project.PRIVACY}", err=True)
    if check:
        with progress_bar("Checking") as progress:
            estimate = segmenter.estimate(progress=progress)
        typer.echo(estimate.describe(segmenter.styles))
        for warning in estimate.warnings + ["To undo it, run this with --discard-tuning."] * estimate.is_worse:
            typer.echo(warning, err=True)
