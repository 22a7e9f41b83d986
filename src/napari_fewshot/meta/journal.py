"""What meta-training keeps beside its result: a checkpoint, a log and a plot of the losses."""

import math
import time
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from napari_fewshot.errors import FewShotError
from napari_fewshot.io.guards import reading, writing
from napari_fewshot.io.tables import write_csv
from napari_fewshot.progress import Progress
from napari_fewshot.recipes.course import Course
from napari_fewshot.training.loop import Run
from napari_fewshot.training.processes import Processes

_SECONDS = 60


class Journal:
    """For the run that the `signature` names. Only the first process touches the files."""

    def __init__(self, out: Path, course: Course, signature: str, processes: Processes) -> None:
        self.checkpoint, self._log, self._plot = (
            out.with_name(f"{out.stem}_{name}") for name in ("checkpoint.pt", "log.csv", "curves.png")
        )
        self._course, self._signature, self._processes = course, signature, processes
        self._rows: list[tuple[int, float, float, float | None]] = []
        self._written = time.monotonic()
        self.run = Run()

    def resume(self) -> None:
        state: Any = None
        if self._processes.rank == 0 and self.checkpoint.exists():
            with reading(self.checkpoint):
                state = torch.load(self.checkpoint, "cpu", weights_only=True)
        if (state := self._processes.from_first(state)) is None:
            return
        if state["signature"] != self._signature:
            raise FewShotError(f"{self.checkpoint} is of other data or settings: delete it, or choose another --out.")
        self._course.network.load_state_dict(state["network"])
        for optimiser, own in zip(self._course.optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(own)
        self.run, self._rows = Run(**state["run"]), state["rows"]

    def note(self, progress: Progress) -> None:
        """After each step."""
        self._rows.append((self.run.step, round(self.run.seconds, 1), progress.loss or 0.0, progress.validation_loss))
        if progress.validation_loss is not None or time.monotonic() - self._written > _SECONDS:
            self.write()

    def write(self) -> None:
        if self._processes.rank or not self._rows:
            return
        state = {
            "signature": self._signature,
            "network": self._course.network.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self._course.optimisers],
            "run": {field.name: getattr(self.run, field.name) for field in fields(self.run)},
            "rows": self._rows,
        }
        with writing(self.checkpoint) as partial:
            torch.save(state, partial)
        columns = zip(*self._rows, strict=True)
        write_csv(self._log, dict(zip(("step", "seconds", "loss", "validation_loss"), columns, strict=True)))
        self._draw()
        self._written = time.monotonic()

    def finish(self) -> None:
        if self._processes.rank == 0:
            self.checkpoint.unlink(missing_ok=True)

    def _draw(self) -> None:
        steps, _, losses, validated = np.array(self._rows, float).T
        figure, chosen = Figure((7, 4), layout="tight"), ~np.isnan(validated)
        axes, parts = figure.subplots(), np.array_split(np.c_[steps, losses], math.ceil(len(steps) ** 0.6))
        axes.plot(*np.array([part.mean(0) for part in parts]).T, label="training")
        axes.plot(steps[chosen], validated[chosen], "o-", label="validation")
        axes.set(xlabel="step", ylabel="loss", ylim=(0, None))
        axes.legend()
        with writing(self._plot) as partial:
            figure.savefig(partial)
