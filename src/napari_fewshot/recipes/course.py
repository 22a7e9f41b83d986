"""A course of training: seeded episodes, their loss and the optimisers, for meta-training and fine-tuning alike."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from napari_fewshot.networks.learner import Learner
from napari_fewshot.progress import Monitor
from napari_fewshot.training.lighting import Chance
from napari_fewshot.training.loop import Budget, Run, TrainingSummary, train
from napari_fewshot.training.processes import Processes

_VALIDATED = 4  # batches


class Course(nn.Module):
    """An episode follows from the seed, the step and its place in the batch alone, so a run can resume anywhere."""

    batch: int
    default_steps: int
    validations = 8

    def __init__(self, learner: Learner, optimisers: Sequence[torch.optim.Optimizer]) -> None:
        super().__init__()
        self.learner, self.network, self.optimisers = learner, learner.network, optimisers

    def loss(self, chances: list[Chance], validation: bool) -> Tensor:
        """The loss on one episode for each of `chances`."""
        raise NotImplementedError

    def schedule(self, spent: float) -> float:
        return 1.0

    def forward(self, step: int, places: Sequence[int], validation: bool = False) -> Tensor:
        seeds = (np.random.SeedSequence([self.learner.seed % 2**64, validation, step, place]) for place in places)
        chances = [Chance(torch.Generator().manual_seed(int(own.generate_state(1)[0]))) for own in seeds]
        return self.loss(chances, validation)

    def teach(
        self, budget: Budget, monitor: Monitor, run: Run | None = None, processes: Processes | None = None
    ) -> TrainingSummary:
        run, processes = run or Run(), processes or Processes()
        shared: Callable[..., Any] = processes.share(self)
        places = processes.places(self.batch)

        def validation_loss() -> float:
            return processes.mean(sum(float(self(step, places, True)) for step in range(_VALIDATED)) / _VALIDATED)

        summary = train(
            self.network,
            self.optimisers,
            lambda: shared(run.step, places),
            validation_loss,
            budget,
            monitor,
            self.schedule,
            run,
            self.validations,
        )
        self.learner.steps = summary.steps
        return summary


def query_and_supports(count: int, shots: int, chance: Chance) -> list[int]:
    """Positions among `count` images. The supports are others than the query, if there are any."""
    query = int(chance.integers(count, 1))
    others = [own for own in torch.randperm(count, generator=chance.generator).tolist() if own != query] or [query]
    return [query, *(others[shot % len(others)] for shot in range(shots))]
