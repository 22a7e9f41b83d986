"""A network on its device, which can be stored as plain arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from napari_fewshot.device import Hardware
from napari_fewshot.errors import FewShotError
from napari_fewshot.io.project import Base, Weights


class Learner:
    steps = 0  # for how long it has been trained

    def __init__(self, build: Callable[[], Any], hardware: Hardware, seed: int) -> None:
        self.hardware, self.seed = hardware, seed
        # Initial weights come from torch's global generator, which is the caller's.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.network = build().to(hardware.device).eval()
        for weights in self.network.parameters():
            if layout := {4: torch.channels_last, 5: torch.channels_last_3d}.get(weights.ndim):
                weights.data = weights.data.to(memory_format=layout)

    def tensors(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in self.network.state_dict().items()}

    def restore(self, weights: Weights | Base) -> None:
        try:
            self.network.load_state_dict({name: torch.tensor(array) for name, array in weights.tensors.items()})
        except (RuntimeError, TypeError) as error:
            raise FewShotError("The project's weights do not fit its network: the file is damaged.") from error
        self.steps = weights.steps
