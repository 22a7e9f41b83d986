"""`fewshot meta-train`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from napari_fewshot.cli import options as opt
from napari_fewshot.cli.bars import progress_bar


def meta_train(
    folders: opt.Folders,
    recipe: Annotated[str, Option(help="gp-unet, prototypes, or default for the network that Fine-tune trains.")],
    out: Annotated[Path, Option(metavar="FILE", help="The .fewshot file to write. The log goes beside it.")],
    steps: Annotated[int | None, Option(min=1, help="By default 20 epochs, or 100 for prototypes.")] = None,
    width: Annotated[float | None, Option(help="A share of the paper's channels, such as 0.25.")] = None,
    base: Annotated[list[str] | None, Option(metavar="IDS", help="The classes to train on. By default all.")] = None,
    novel: Annotated[list[str] | None, Option(metavar="IDS", help="Classes to keep out, such as 2,3.")] = None,
    hold_out: opt.HoldOut = None,
    shots: Annotated[int | None, Option(help="Planes: the supports of an episode.", show_default="1")] = None,
    patch: Annotated[int | None, Option(help="Planes: the side of a patch.", show_default="256")] = None,
    gp: Annotated[bool | None, Option("--gp/--no-gp", help="gp-unet: without the GP it is TL-UNet.")] = None,
    encoder: Annotated[str | None, Option(help="gp-unet: unet, or a pretrained resnet18 or resnet50.")] = None,
    variant: Annotated[str | None, Option(help="prototypes: 2d, 3d, 3d_seg, 3d_seg_align or supervised.")] = None,
    all_windows: Annotated[
        bool | None, Option("--all-windows", help="prototypes: compare a voxel with far windows too.")
    ] = None,
    size: Annotated[tuple[int, int, int] | None, Option(help="prototypes: slices, rows and columns.")] = None,
    spacing: Annotated[tuple[float, float, float] | None, Option(help="prototypes: their sizes in mm.")] = None,
    axes: opt.Axes = None,
    one_class: opt.OneClass = False,
    device: opt.Device = "auto",
    seed: opt.Seed = None,
    weights: opt.Weights = None,
) -> None:
    """Train a base model on your own labelled collection. Run it again to resume."""
    named = {"classes": opt.class_ids(base), "novel": opt.class_ids(novel), "hold_out": hold_out}
    planes = {"shots": shots, "patch": patch, "gp": gp, "encoder": encoder}
    volumes = {"variant": variant, "all_windows": all_windows, "size": size, "spacing": spacing}
    from napari_fewshot.meta import training

    with progress_bar("Meta-training") as progress:
        summary = training.meta_train(
            folders,
            out,
            recipe,
            steps=steps,
            axes=axes,
            one_class=one_class,
            device=device,
            seed=seed or 0,
            weights=weights,
            progress=progress,
            width=width,
            **named | planes | volumes,  # type: ignore[arg-type]
        )
    if os.environ.get("RANK", "0") == "0":
        typer.echo(
            f"Saved {out}, as it was at step {summary.best_step} of {summary.steps} "
            f"(validation loss {summary.validation_loss:.3f}), after {summary.seconds:.0f} s."
        )
