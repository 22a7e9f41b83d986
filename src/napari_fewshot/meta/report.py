"""The scores of an evaluation: their means over the draws, tables, and a picture of the best and worst cases."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from napari_fewshot.collection import Case
from napari_fewshot.io.guards import check_writable, writing
from napari_fewshot.io.tables import write_csv
from napari_fewshot.measure.agreement import dice, iou, overlap

_SHOWN, _SHOWN_SIDE = 3, 512
_COLOURS = np.array([(0, 0, 0, 0), (1, 0.2, 0.2, 0.7), (0.1, 0.6, 1, 0.7), (1, 0.85, 0.1, 0.4)])


@dataclass(frozen=True)
class Score:
    """One class of one query. `source` is "base" or "novel" for the supports' institution, if any is held out."""

    draw: int
    supports: str
    institution: str
    source: str
    query: str
    value: int
    iou: float
    dice: float


@dataclass(frozen=True)
class Mean:
    """Over the queries and classes of each draw, and then the `mean` and `sd` over the `draws`."""

    supports_from: str
    value: int | str
    mean: float
    sd: float
    draws: int


@dataclass(eq=False)
class Evaluation:
    """`left_out` counts the images that are no queries, because the model was trained on their labels."""

    mode: str
    has_hold_out: bool
    left_out: int
    scores: list[Score] = field(default_factory=list)
    _shown: list[tuple[float, str, np.ndarray, np.ndarray]] = field(default_factory=list, repr=False)

    @property
    def metric(self) -> str:
        """That of each paper."""
        return "IoU" if self.mode == "planes" else "Dice"

    def add(self, draw: int, source: str, supports: list[Case], query: Case, labels: np.ndarray) -> None:
        """A class that neither the query has nor the prediction is not scored."""
        truth, own = query.example.labels, []
        names = "; ".join(case.example.title for case in supports)
        institution = "; ".join(sorted({case.institution for case in supports})) if self.mode == "volume" else ""
        for value in sorted({value for case in (*supports, query) for value in case.example.values} - {0}):
            if (counts := overlap((labels == value) & (truth >= 0), truth == value))[1]:
                own.append(
                    Score(draw + 1, names, institution, source, query.example.title, value, iou(counts), dice(counts))
                )
        self.scores += own
        if own:
            score = float(np.mean([self._value(one) for one in own]))
            title = f"{query.example.title[-32:]}\ndraw {draw + 1}, {self.metric} {score:.2f}"
            shown = sorted([*self._shown, (score, title, *_view(query, labels))], key=lambda one: -one[0])
            self._shown = shown[:_SHOWN] + shown[_SHOWN:][-_SHOWN:]

    @property
    def means(self) -> list[Mean]:
        """For all supports, and for those of each kind of institution; for all classes, and for each."""
        groups: dict[tuple[str, int | str], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        several = [len({getattr(own, name) for own in self.scores}) > 1 for name in ("institution", "value")]
        for own in sorted(self.scores, key=lambda own: (own.source, own.institution, own.value)):
            for source in ["all", *([own.source] if self.has_hold_out else [own.institution] * several[0])]:
                for value in ["all", *[own.value] * several[1]]:
                    groups[source, value][own.draw].append(self._value(own))  # type: ignore[index]
        means = {key: [np.mean(own) for own in draws.values()] for key, draws in groups.items()}
        rows = [Mean(*key, float(np.mean(own)), float(np.std(own)), len(own)) for key, own in means.items()]
        return sorted(rows, key=lambda row: (row.supports_from != "all", row.supports_from))

    def describe(self) -> str:
        lines = [f"{own.supports_from}\t{own.value}\t{own.mean:.3f} ± {own.sd:.3f}\t{own.draws}" for own in self.means]
        return "\n".join([f"supports from\tclass\t{self.metric}\tdraws", *lines])

    def save(self, folder: str | PathLike[str]) -> None:
        """Write scores.csv, summary.csv and cases.png."""
        check_writable(folder := Path(folder))
        for name, rows in (("scores", [*map(asdict, self.scores)]), ("summary", [*map(asdict, self.means)])):
            columns = {key.replace("value", "class"): [row[key] for row in rows] for key in (rows[0] if rows else ())}
            write_csv(folder / f"{name}.csv", columns)
        figure = Figure((12, 9), layout="constrained")
        figure.suptitle("The best cases above, and the worst below. Yellow is right, red is false, and blue is missed.")
        for axes in (places := figure.subplots(2, _SHOWN).ravel()):
            axes.set_axis_off()
        for axes, (_, title, pixels, kinds) in zip(places, self._shown, strict=False):
            low, high = np.nanpercentile(pixels, (0.5, 99.8))
            axes.imshow(pixels, cmap="gray", vmin=low, vmax=high)
            axes.imshow(_COLOURS[kinds], interpolation="nearest")
            axes.set_title(title, parse_math=False)
        with writing(folder / "cases.png") as partial:
            figure.savefig(partial)

    def _value(self, score: Score) -> float:
        return score.iou if self.mode == "planes" else score.dice


def _view(query: Case, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A plane, or the slice with most of the structures, and which of `_COLOURS` each pixel gets."""
    pixels, truth = query.example.pixels.mean(0), query.example.labels
    kinds = np.select(
        [truth < 0, (labels == truth) & (truth > 0), (labels > 0) & (labels != truth), truth > 0], [0, 3, 1, 2]
    )
    if grid := query.example.geometry:
        pixels, truth, kinds = (grid.turn(own, grid.upright()) for own in (pixels, truth, kinds))
        index = int(np.count_nonzero(truth > 0, (1, 2)).argmax())
        pixels, kinds = pixels[index], kinds[index]
    step = -(-max(pixels.shape) // _SHOWN_SIDE)
    return pixels[::step, ::step].copy(), kinds[::step, ::step].astype(np.uint8)
