"""`fewshot demo`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from napari_fewshot.cli.bars import progress_bar
from napari_fewshot.cli.gui import has_display, launcher
from napari_fewshot.image import Image
from napari_fewshot.io import pictures


def demo(
    out: Annotated[Path | None, typer.Option(help="Write an overlay picture here instead of opening napari.")] = None,
) -> None:
    """Segment a sample in napari or, with no display, into demo.png."""
    if out is None and has_display():
        launcher().run_demo()
        return
    from skimage.color import label2rgb

    from napari_fewshot import Segmenter
    from napari_fewshot.samples import cells

    (support, paint), (query, truth) = cells(planes=1), cells(planes=1, seed=1)
    model = Segmenter()
    model.add_support(support, paint)
    with progress_bar("Sample") as progress:
        labels = model.predict(query, progress=progress).labels
    pixels, masks = np.hstack([support[0], query[0]]), np.hstack([paint[0], labels[0]])
    overlay = label2rgb(masks, pixels / pixels.max(), colors=["orange", "deepskyblue"], alpha=0.35, bg_color=None)
    out = out or Path("demo.png")
    pictures.write(out, Image((overlay * 255).astype(np.uint8), "YXC"))
    iou = ((labels == truth) & (truth > 0)).sum() / ((labels > 0) | (truth > 0)).sum()
    typer.echo(f"Wrote {out}: the painted support on the left, a prediction (IoU {iou:.2f}) on the right.")
