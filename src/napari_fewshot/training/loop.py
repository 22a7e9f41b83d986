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
            raise FewShotError("Fine-tuning needs a finite, positive number of steps or seconds.")

    def spent(self, steps: int, seconds: float) -> float:
        return min(1.0, max(steps / self.steps, seconds / self.seconds))


@dataclass(frozen=True)
class TrainingSummary:
    """How long training ran, and the step whose state was kept."""

    steps: int
    seconds: float
    best_step: int
    validation_loss: float


def train(
    network: nn.Module,
    optimisers: Sequence[torch.optim.Optimizer],
    episode_loss: Callable[[], Tensor],
    validation_loss: Callable[[], float],
    budget: Budget,
    monitor: Monitor,
) -> TrainingSummary:
    """Train `network` and leave it in evaluation mode, in the state that validated best."""
    peaks = [(group, group["lr"]) for optimiser in optimisers for group in optimiser.param_groups]
    start, step, spent, validations = time.perf_counter(), 0, 0.0, 0
    best_loss, best_step, best_state = math.inf, 0, network.state_dict()
    network.train()
    while spent < 1:
        for group, peak in peaks:
            group["lr"] = peak * _one_cycle(spent)
        with torch.enable_grad():
            loss = episode_loss()
            loss.backward()
        if not math.isfinite(value := loss.item()):
            raise FewShotError("Fine-tuning diverged: its loss is no longer a finite number.")
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        step += 1
        elapsed = time.perf_counter() - start
        spent, validated = budget.spent(step, elapsed), None
        if int(spent * _VALIDATIONS) > validations:
            validations = int(spent * _VALIDATIONS)
            network.eval()
            with torch.no_grad():
                validated = validation_loss()
            network.train()
            if validated <= best_loss:
                best_loss, best_step, best_state = validated, step, copy.deepcopy(network.state_dict())
        monitor.report(Progress(STAGE, spent, elapsed * (1 - spent) / spent, value, validated))
    network.load_state_dict(best_state)
    network.eval()
    return TrainingSummary(step, time.perf_counter() - start, best_step, best_loss)


def _one_cycle(spent: float) -> float:
    return min(0.05 + spent / _WARM_UP, (1 + math.cos(math.pi * spent)) / 2)
