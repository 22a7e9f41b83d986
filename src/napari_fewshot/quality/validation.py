"""Running the folds: a blank model learns from what each one keeps, and predicts what it holds out."""

from dataclasses import replace
from typing import Any

from napari_fewshot.examples import Example
from napari_fewshot.prediction import Prediction
from napari_fewshot.progress import Monitor, Progress
from napari_fewshot.quality import estimate, folds
from napari_fewshot.quality.estimate import Estimate, Trial
from napari_fewshot.training.loop import Budget

_STAGE = "Checking on held-out paint"
_FULL_STEPS = 150


class Validation:
    """The held-out scores of a `model`'s `examples`. A cancelled run goes on where it stopped."""

    def __init__(self, model: Any, examples: list[Example], align: bool, threshold: float) -> None:
        self._model, self._align, self._threshold, self._mode = model, align, threshold, examples[0].mode
        self._plan = folds.plan(examples)
        self._folds = [fold for fold in self._plan.folds if estimate.is_learnable(fold)]
        self._plain: list[list[Trial]] = []
        self._tuned: dict[int, list[Trial]] = {}

    def estimate(self, steps: int | None, monitor: Monitor) -> Estimate:
        """With `steps`, the score is also given after fine-tuning for that long."""
        for fold in self._folds[len(self._plain) :]:
            monitor.report(Progress(_STAGE, len(self._plain) / len(self._folds)))
            self._plain.append(self._run(fold, None, Monitor(cancel=monitor.cancel)))
        result = estimate.before_tuning(self._plan, [trial for trials in self._plain for trial in trials], self._mode)
        # A network plays no part in completing a volume from its own slices.
        if not steps or not result.before or (self._mode == "volume" and not self._plan.whole):
            return result

        def merit(number: int) -> tuple[int, int]:
            trials = self._plain[number]
            trusted = all((own.example.name, own.example.index) not in result.suspects for own in trials)
            return trusted, sum(value in own.example.values for own in trials for value in own.counts)

        best = max(range(len(self._folds)), key=merit)
        if steps not in self._tuned:
            # The real network has seen every support, so a second one is trained in its stead, for half as long.
            budget = Budget(steps=max(min(steps, _FULL_STEPS), steps // 2))

            def relay(progress: Progress) -> None:
                monitor.report(Progress("Checking the fine-tuning", progress.fraction, progress.seconds_left))

            self._tuned[steps] = self._run(self._folds[best], budget, replace(monitor, progress=relay))
        return estimate.after_tuning(result, self._plain[best], self._tuned[steps])

    def _run(self, fold: folds.Fold, budget: Budget | None, monitor: Monitor) -> list[Trial]:
        model = self._model.blank()
        supports = [model.prepare(example) for example in fold.kept]
        if budget:
            model.fine_tune(supports, budget, monitor)
        fit, trials = model.fit(supports, monitor), []
        for example in fold.tested:
            result: Prediction = model.predict(fit, example.image, self._align, monitor)
            trials.append(Trial.of(example, result.labels_at(self._threshold), result.classes))
        return trials
