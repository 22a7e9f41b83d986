"""Meta-training from folders to a .fewshot file."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from napari_fewshot.collection import read_collection
from napari_fewshot.errors import Cancelled, FewShotError
from napari_fewshot.io import project
from napari_fewshot.io.manifest import Design, Options
from napari_fewshot.meta.journal import Journal
from napari_fewshot.meta.syllabus import base_cases, course_for
from napari_fewshot.progress import Monitor, OnProgress, Progress, ShouldCancel
from napari_fewshot.training.loop import Budget, TrainingSummary
from napari_fewshot.training.processes import joined

_SETTINGS = {
    "gp-unet": {"width", "shots", "patch", "gp", "encoder"},
    "default": {"shots", "patch"},
    "prototypes": {"width", "variant", "all_windows", "size", "spacing"},
}
_DEFAULT_PATCH, _DEFAULT_STEPS = 128, 3000
_STEPS_PER_VALIDATION, _MOST_VALIDATIONS = 50, 20


def meta_train(
    folders: Iterable[str | PathLike[str]],
    out: str | PathLike[str],
    recipe: str,
    *,
    steps: int | None = None,
    axes: str | None = None,
    one_class: bool = False,
    device: str | None = None,
    seed: int = 0,
    weights: str | PathLike[str] | None = None,
    progress: OnProgress | None = None,
    cancel: ShouldCancel | None = None,
    **settings: Any,
) -> TrainingSummary:
    """Train a base on the `folders` and save it as `out`. After a kill or a cancel, the same call resumes.

    The `settings` are `classes`, `novel`, `hold_out`, and those of the recipe in docs/meta-training.md.
    """
    out, monitor = Path(out), Monitor(progress, cancel)
    settings = {name: value for name, value in settings.items() if value is not None}
    design = Design.of(**{"patch": _DEFAULT_PATCH} if recipe == "default" else {}, recipe=recipe).changed(**settings)
    if strange := settings.keys() - _SETTINGS[recipe] - {"classes", "novel", "hold_out"}:
        raise FewShotError(f"The recipe {recipe} has no setting '{min(strange)}'.")
    project.check_name(out)
    if out.exists() and project.read(out).examples:
        raise FewShotError(f"{out} is a project with supports, which would be lost: choose another name.")
    with joined(device) as (processes, hardware):
        cases = read_collection([Path(folder) for folder in folders], design.mode, axes, one_class, monitor)
        cases, design = base_cases(cases, design)
        course = course_for(cases, design, hardware, seed, Path(weights) if weights else None, monitor)
        if steps is None:
            steps = _DEFAULT_STEPS if recipe == "default" else course.default_steps
        course.validations = min(_MOST_VALIDATIONS, max(2, steps // _STEPS_PER_VALIDATION))
        signature = hashlib.sha256(f"{design.model_dump_json()} {steps} {seed}".encode())
        for case in cases:
            signature.update(case.checksum.encode() + case.example.labels.tobytes())
        journal = Journal(out, course, signature.hexdigest(), processes)
        journal.resume()

        def note(step: Progress) -> None:
            journal.note(step)
            try:
                monitor.report(replace(step, stage=f"step {journal.run.step} of {steps}"))
            except Cancelled:
                journal.write()
                raise

        summary = course.teach(Budget(steps), Monitor(note), journal.run, processes)
        if processes.rank == 0:
            seen = tuple(sorted({case.checksum for case in cases}))
            base = project.Base(design, steps, seen, course.learner.tensors())
            project.write(out, project.Document(Options.of(mode=design.mode, seed=seed), {}, [], base=base))
        journal.finish()
    return summary
