"""`fewshot evaluate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from napari_fewshot.cli import options as opt
from napari_fewshot.cli.bars import progress_bar
from napari_fewshot.io.guards import check_writable


def evaluate(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="It holds images/, and masks/ or labels/.")],
    shots: Annotated[int, Option(min=1, help="The supports of each draw.")] = 1,
    draws: Annotated[int, Option(min=1, help="How often to draw them.")] = 10,
    model: Annotated[Path | None, Option(metavar="FILE", help="A base. Any supports in it are not used.")] = None,
    out: Annotated[Path, Option(metavar="DIR", help="For scores.csv, summary.csv and cases.png.")] = Path("evaluation"),
    classes: Annotated[
        list[str] | None, Option(metavar="IDS", help="The classes to score. By default the novel ones, or all.")
    ] = None,
    hold_out: opt.HoldOut = None,
    queries: Annotated[int | None, Option(min=1, help="Score only this many in each draw.")] = None,
    fine_tune: opt.FineTune = False,
    steps: opt.Steps = None,
    mode: opt.Mode = None,
    axes: opt.Axes = None,
    one_class: opt.OneClass = False,
    device: opt.Device = "auto",
    seed: opt.Seed = None,
    weights: opt.Weights = None,
) -> None:
    """Score few-shot segmentation on a labelled collection."""
    wanted = opt.class_ids(classes)
    check_writable(out)
    from napari_fewshot.meta import evaluation

    with progress_bar("Evaluating") as progress:
        result = evaluation.evaluate(
            folder,
            shots,
            draws,
            model,
            mode=mode,
            classes=wanted,
            hold_out=hold_out or (),
            queries=queries,
            fine_tune=fine_tune,
            steps=steps,
            axes=axes,
            one_class=one_class,
            seed=seed or 0,
            progress=progress,
            device=device,
            weights=weights,
        )
    typer.echo(result.describe())
    if result.left_out:
        typer.echo(f"{result.left_out} images are no queries, as the model was trained on their labels.", err=True)
    result.save(out)
    typer.echo(f"Wrote scores.csv, summary.csv and cases.png to {out}.", err=True)
