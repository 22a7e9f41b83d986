"""A score for the model, from paint that the model under test has never seen."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from napari_fewshot.examples import Example
from napari_fewshot.labels import ClassStyle
from napari_fewshot.measure.agreement import dice, iou, overlap
from napari_fewshot.quality.folds import Fold, Plan

_WORSE = 0.01
# A support is pointed out if the model finds this much more than is painted, and far less in the others.
_UNPAINTED, _FAR = 0.6, 2.5
_LOW, _APART = 0.5, 0.2  # or if it scores under this share of the others' score, and at least this much less


@dataclass(frozen=True)
class Estimate:
    """Each class's `metric` `before` and `after` fine-tuning. `basis` says what was held out, or why nothing was.

    `suspects` has a reason for each support that disagrees with the others, by its name and its plane's index.
    """

    metric: str
    basis: str
    before: dict[int, float] = field(default_factory=dict)
    after: dict[int, float] = field(default_factory=dict)
    suspects: dict[tuple[str, tuple[int, ...]], str] = field(default_factory=dict)

    @property
    def is_worse(self) -> bool:
        """Whether fine-tuning lowers the score."""
        return bool(self.after) and float(np.mean([self.after[own] - self.before[own] for own in self.after])) < -_WORSE

    @property
    def warnings(self) -> list[str]:
        return ["Fine-tuning made the held-out score worse: undo it."] * self.is_worse + list(self.suspects.values())

    def describe(self, styles: Mapping[int, ClassStyle]) -> str:
        if not self.before:
            return f"No score, because {self.basis}."
        scores = [
            f"{ClassStyle.name_of(value, styles)} {score:.2f}"
            + (f" → {self.after[value]:.2f}" if value in self.after else "")
            for value, score in self.before.items()
        ]
        return f"{self.metric}{' before → after fine-tuning' * bool(self.after)}: {', '.join(scores)} ({self.basis})."


@dataclass(frozen=True, eq=False)
class Trial:
    """How the prediction of a held-out `example` overlaps it, for each class that could be learnt without it."""

    example: Example
    counts: dict[int, np.ndarray]
    unpainted: float  # the area that is predicted and not painted, over the painted area

    @classmethod
    def of(cls, example: Example, labels: np.ndarray, classes: tuple[int, ...]) -> "Trial":
        known, painted = example.labels >= 0, np.isin(example.labels, classes)
        counts = {value: overlap((labels == value) & known, example.labels == value) for value in classes}
        unpainted = np.count_nonzero((example.labels == 0) & (labels > 0))
        return cls(example, counts, float(unpainted / max(1, painted.sum())))


def is_learnable(fold: Fold) -> bool:
    return len({value for example in fold.kept for value in example.values}) > 1


def before_tuning(plan: Plan, trials: list[Trial], mode: str) -> Estimate:
    metric = "IoU" if mode == "planes" else "Dice"
    scores = _scores(trials, metric, plan.whole)
    basis = plan.basis if scores or not plan.folds else "no class is painted in two separate places"
    return Estimate(metric, basis, scores, suspects=_suspects(trials, metric) if plan.whole else {})


def after_tuning(estimate: Estimate, plain: list[Trial], tuned: list[Trial]) -> Estimate:
    """Add the change that fine-tuning makes on one fold, which is all that there is time to train for."""
    old, new = (_scores(trials, estimate.metric, True) for trials in (plain, tuned))
    after = {value: min(1.0, max(0.0, estimate.before[value] + new[value] - old[value])) for value in old}
    return replace(estimate, after=after)


def _scores(trials: list[Trial], metric: str, whole: bool) -> dict[int, float]:
    """The mean over whole supports, or else one score over all the parts of a support."""
    score: Any = iou if metric == "IoU" else dice
    scores = {}
    for value in sorted({value for trial in trials for value in trial.counts if value in trial.example.values}):
        counts = [trial.counts[value] for trial in trials if value in trial.counts and trial.counts[value][1]]
        scores[value] = float(np.mean([score(own) for own in counts])) if whole else score(np.sum(counts, 0))
    return scores


def _suspects(trials: list[Trial], metric: str) -> dict[tuple[str, tuple[int, ...]], str]:
    scored = {trial: np.mean(list(own.values())) for trial in trials if (own := _scores([trial], metric, True))}
    suspects = {}
    for trial in scored if len(scored) > 1 else ():
        others, example = [other for other in scored if other is not trial], trial.example
        usual = float(np.median([scored[other] for other in others]))
        if trial.unpainted > max(_UNPAINTED, _FAR * float(np.median([other.unpainted for other in others]))):
            reason = "has unpainted objects, to judge by the other supports: finish it, or mark it as partly painted"
        elif scored[trial] < min(_LOW * usual, usual - _APART):
            reason = f"disagrees with the others ({metric} {scored[trial]:.2f} against {usual:.2f}): check its classes"
        else:
            continue
        suspects[example.name, example.index] = f"'{example.title}' {reason}."
    return suspects
