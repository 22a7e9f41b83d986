"""`fewshot review`."""

from pathlib import Path
from typing import Annotated

import typer

from napari_fewshot.cli import options as opt
from napari_fewshot.errors import FewShotError
from napari_fewshot.io.project import PRIVACY


def review(
    results: Annotated[Path, typer.Argument(metavar="DIR", help="The --out of 'fewshot segment'.")],
    accept: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Mark a result as right, once its file is corrected.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .fewshot file to add the accepted results to, as supports.")
    ] = None,
    weights: opt.Weights = None,
) -> None:
    """List a folder's results, the least certain first, or accept some."""
    from napari_fewshot.results_folder import ResultsFolder

    folder, segmenter = ResultsFolder(results), None
    names = [folder.entry(name).name for name in accept or ()]
    if model and names:
        from napari_fewshot import Segmenter

        segmenter = Segmenter.load(model, weights=weights)
    for name in names:
        folder.accept(name, segmenter)
    if model and segmenter:
        segmenter.save(model)
        typer.echo(f"Saved {model}. {PRIVACY}", err=True)
    if not (entries := folder.entries()):
        raise FewShotError(f"{results} holds no results of 'fewshot segment'.")
    typer.echo("doubt\tstate\tname\tlook at")
    for entry in entries:
        typer.echo(f"{entry.doubt:.3f}\t{entry.state}\t{entry.name}\t{entry.suggestion or ''}")
