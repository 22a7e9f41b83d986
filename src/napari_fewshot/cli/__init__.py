"""The `fewshot` command."""

import sys

import typer

from napari_fewshot.cli.demo import demo
from napari_fewshot.cli.evaluate import evaluate
from napari_fewshot.cli.gui import gui
from napari_fewshot.cli.learn import learn
from napari_fewshot.cli.measure import measure
from napari_fewshot.cli.meta_train import meta_train
from napari_fewshot.cli.review import review
from napari_fewshot.cli.segment import segment
from napari_fewshot.cli.suggest import suggest
from napari_fewshot.errors import FewShotError

app = typer.Typer(
    help="Segment microscopy images and MR volumes from a few painted masks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (gui, segment, learn, suggest, review, measure, meta_train, evaluate, demo):
    app.command()(command)


def main() -> None:
    try:
        app()
    except FewShotError as error:
        sys.exit(str(error))
    except MemoryError:
        sys.exit("There is too little memory for this input.")
