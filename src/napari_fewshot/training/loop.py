"""The training loop: a budget of steps or seconds, progress, and the best validation state."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from napari_fewshot.errors import FewShotError
from napari_fewshot.progress import Monitor, Progress

STAGE = "Fine-tuning"
_VALIDATIONS = 8
_WARM_UP = 0.08


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever limit comes first."""

    steps: float = math.inf
    seconds: float = math.inf

    def __post_init__(self) -> None:
        if not (self.steps >= 1 and self.seconds > 0 and min(self.steps, self.seconds) < math.inf):
            raise FewShotError("Training needs a finite, positive number of steps or seconds.")

    def spent(self, steps: int, seconds: float) -> float:
        return min(1.0, max(steps / self.steps, seconds / self.seconds))


@dataclass(frozen=True)
class TrainingSummary:
    """How long training ran, and the step whose state was kept."""

    steps: int
    seconds: float
    best_step: int
    validation_loss: float


@dataclass
class Run:
    """How far training has come. With the network and its optimisers, this is all that it takes to resume."""

    step: int = 0
    seconds: float = 0
    validations: int = 0
    best_step: int = 0
    best_loss: float = math.inf
    best_state: dict[str, Tensor] | None = None


def one_cycle(spent: float) -> float:
    return min(0.05 + spent / _WARM_UP, (1 + math.cos(math.pi * spent)) / 2)


def train(
    network: nn.Module,
    optimisers: Sequence[torch.optim.Optimizer],
    episode_loss: Callable[[], Tensor],
    validation_loss: Callable[[], float],
    budget: Budget,
    monitor: Monitor,
    schedule: Callable[[float], float] = one_cycle,
    run: Run | None = None,
    validations: int = _VALIDATIONS,
    tolerance: float = 0,
) -> TrainingSummary:
    """Train `network` and leave it in evaluation mode, in the state that validated best.

    Of states whose losses differ by less than the share `tolerance`, the later counts as better.
    `run` is up to date whenever `monitor` hears of a step.
    """
    run, groups = run or Run(), [group for optimiser in optimisers for group in optimiser.param_groups]
    start, spent = time.perf_counter() - run.seconds, budget.spent(run.step, run.seconds)
    lowest = run.best_loss
    network.train()
    while spent < 1:
        for group in groups:
            group["lr"] = group.setdefault("peak", group["lr"]) * schedule(spent)
        with torch.enable_grad():
            loss = episode_loss()
            loss.backward()
        if not math.isfinite(value := loss.item()):
            raise FewShotError("Training diverged: its loss is no longer a finite number.")
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        run.step, run.seconds = run.step + 1, time.perf_counter() - start
        spent, validated = budget.spent(run.step, run.seconds), None
        if int(spent * validations) > run.validations:
            run.validations = int(spent * validations)
            network.eval()
            with torch.no_grad():
                validated = validation_loss()
            network.train()
            if validated <= (lowest := min(lowest, validated)) * (1 + tolerance):
                run.best_loss, run.best_step, run.best_state = validated, run.step, copy.deepcopy(network.state_dict())
        monitor.report(Progress(STAGE, spent, run.seconds * (1 - spent) / spent, value, validated))
    network.load_state_dict(run.best_state or network.state_dict())
    network.eval()
    return TrainingSummary(run.step, time.perf_counter() - start, run.best_step, run.best_loss)
