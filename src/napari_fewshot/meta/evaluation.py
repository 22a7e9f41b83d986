"""K-shot evaluation on a collection, over seeded draws of the supports."""

import warnings
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from napari_fewshot.collection import Case, check_named, classes_of, read_collection
from napari_fewshot.errors import AlignmentWarning, FewShotError
from napari_fewshot.io import project
from napari_fewshot.io.manifest import Options
from napari_fewshot.meta.report import Evaluation
from napari_fewshot.progress import Monitor, OnProgress, Progress, ShouldCancel
from napari_fewshot.segmenter import Segmenter


def evaluate(
    folder: str | PathLike[str],
    shots: int = 1,
    draws: int = 10,
    model: str | PathLike[str] | None = None,
    *,
    mode: str | None = None,
    classes: Iterable[int] = (),
    hold_out: Iterable[str] = (),
    queries: int | None = None,
    fine_tune: bool = False,
    steps: int | None = None,
    axes: str | None = None,
    one_class: bool = False,
    seed: int = 0,
    progress: OnProgress | None = None,
    cancel: ShouldCancel | None = None,
    **options: Any,
) -> Evaluation:
    """Learn from `shots` cases of `folder` and score the others, `draws` times. `options` are the `Segmenter`'s.

    Of a `model`, only the base and the settings are used. The `classes` are by default its novel ones, and the
    queries are those that it has held out.
    """
    if min(shots, draws, queries or 1) < 1:
        raise FewShotError("The numbers of shots, draws and queries must be at least 1.")
    monitor, stored = Monitor(progress, cancel), project.read_for(Path(model), mode) if model else None
    base, mode = (stored.base, stored.options.mode) if stored else (None, mode and Options.of(mode=mode).mode)
    cases, classes, hold_out = read_collection([Path(folder)], mode, axes, one_class, monitor), [*classes], [*hold_out]
    check_named(cases, classes, hold_out)
    # A base's names apply only to the collection that it was trained on.
    if base and any(case.checksum in base.seen or case.is_among(base.design.hold_out) for case in cases):
        classes, hold_out = classes or [*base.design.novel], hold_out or [*base.design.hold_out]
    cases = [case.with_only(classes) for case in cases] if classes else cases
    seen = set(base.seen) if base and set(base.design.classes) & set(classes_of(cases)) else set()
    held = [case for case in cases if case.is_among(hold_out)]
    if not (pool := [case for case in held or cases if case.checksum not in seen]):
        raise FewShotError(
            "The model was trained on the labels of all these images: evaluate on others, or meta-train with "
            "--hold-out or --novel."
        )
    settings = (stored.options if stored else Options.of(mode=cases[0].example.mode)).changed(seed=seed)
    segmenter = Segmenter.load(project.Document(settings, {}, [], base=base), **options)
    result = Evaluation(settings.mode, bool(held), len(held or cases) - len(pool))
    trials = list(_trials(cases, held, pool, shots, draws, queries, seed))
    for done, (draw, source, supports, tested) in enumerate(trials):
        stage = f"Draw {draw + 1} of {draws}"
        monitor.report(Progress(stage, done / len(trials)))
        segmenter.put_support("supports", [case.example for case in supports])
        if fine_tune or steps:
            segmenter.fine_tune(steps, cancel=cancel)
        for count, case in enumerate(tested):
            monitor.report(Progress(stage, (done + count / len(tested)) / len(trials)))
            with warnings.catch_warnings(action="ignore", category=AlignmentWarning):
                labels = segmenter.predict(case.example.image, cancel=cancel).labels
            result.add(draw, source, supports, case, labels)
    return result


def _trials(
    cases: list[Case], held: list[Case], pool: list[Case], shots: int, draws: int, queries: int | None, seed: int
) -> Iterator[tuple[int, str, list[Case], list[Case]]]:
    """Each draw's supports and queries. With a held-out institution, a draw has supports from each institution."""
    sources: dict[tuple[str, str], list[Case]] = {}
    for case in (case for case in cases if max(case.example.values)):
        key = ("novel", "") if case in held else ("base", case.institution) if held else ("", "")
        sources.setdefault(key, []).append(case)
    count = 0
    for draw in range(draws):
        random = np.random.default_rng([seed % 2**64, draw])
        order = [pool[position] for position in random.permutation(len(pool))]
        for (source, _), own in sorted(sources.items()):
            if len(own) < shots:
                continue
            supports = [own[position] for position in random.choice(len(own), shots, replace=False)]
            # A copy of a support would be handed its own labels.
            given = {case.checksum for case in supports}
            if tested := [case for case in order if case.checksum not in given][:queries]:
                count += 1
                yield draw, source, supports, tested
    if not count:
        raise FewShotError(f"There are too few labelled images for {shots} support(s) and a query.")
