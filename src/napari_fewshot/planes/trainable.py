"""The pretrained GP-UNet on its device, with the steps that planes and volumes both train and predict by."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from napari_fewshot.errors import FewShotError
from napari_fewshot.features.encoders import load_convnet
from napari_fewshot.gp import Posterior
from napari_fewshot.io.project import Weights
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.planes.observations import Observations, chances, condition, draw
from napari_fewshot.planes.pretrained_unet import pretrained_gp_unet
from napari_fewshot.progress import Monitor
from napari_fewshot.training.episodes import Episode
from napari_fewshot.training.loop import Budget, TrainingSummary, train
from napari_fewshot.training.muon import Muon

_RATE, _MUON_RATE, _DECAY = 3e-3, 0.03, 0.05
_PRETRAINED_RATES = 2.5e-4, 7e-4
# About as many points as an episode's support, so that the decoder meets the covariances that it knows.
_INDUCING, _OBSERVED = 256, 1024


def by_supports(one: float, many: float, supports: int) -> float:
    """A setting between its values for `one` support and for `many`, on which a network overfits less."""
    return many + (one - many) / supports


class TrainableUNet:
    """All tensors have a leading batch axis, and may come from any device."""

    steps = 0  # for how long it has been trained

    def __init__(
        self, frozen: TileFeatures, channels: int, classes: int, seed: int, monitor: Monitor, guides: int = 0
    ) -> None:
        self._hardware, self._seed = frozen.hardware, seed
        # Initial weights come from torch's global generator, which is the caller's.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self._convnet = load_convnet(frozen.weights, monitor)
            self.network = pretrained_gp_unet(self._convnet, channels, classes + 1, guides)
        self.network.to(self._hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def train(
        self,
        episode_loss: Callable[[], Tensor],
        validation_loss: Callable[[], float],
        supports: int,
        budget: Budget,
        monitor: Monitor,
    ) -> TrainingSummary:
        pretrained = set(self._convnet.parameters())
        fresh = [own for own in self.network.parameters() if own not in pretrained]
        groups = [
            {"params": list(self._convnet.parameters()), "lr": by_supports(*_PRETRAINED_RATES, supports)},
            {"params": [own for own in fresh if not Muon.suits(own)], "lr": _RATE},
        ]
        optimisers = (
            torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=_DECAY, fused=True),
            Muon(filter(Muon.suits, fresh), _MUON_RATE, _DECAY),
        )
        summary = train(self.network, optimisers, episode_loss, validation_loss, budget, monitor)
        self.steps = summary.steps
        return summary

    def tensors(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy() for name, tensor in self.network.state_dict().items()}

    def restore(self, weights: Weights) -> None:
        try:
            self.network.load_state_dict({name: torch.tensor(array) for name, array in weights.tensors.items()})
        except (RuntimeError, TypeError) as error:
            raise FewShotError("The project's weights do not fit its network: the file is damaged.") from error
        self.network.eval()
        self.steps = weights.steps

    def episode(self, episode: Episode) -> Tensor:
        """The logits of each half of the episode, given the other."""
        with self._hardware.mixed_precision():
            return self.network(episode.pixels.to(self._hardware.device), episode.paint.to(self._hardware.device))

    def encode(self, pixels: Tensor) -> list[Tensor]:
        with self._hardware.mixed_precision():
            return self.network.image_encoder(pixels.to(self._hardware.device))

    def observe(self, latent: Tensor, paint: Tensor) -> Observations:
        with self._hardware.mixed_precision():
            points, targets, kinds = self.network.observe(latent, paint.to(latent.device))
        return Observations(points, targets, kinds.cpu())

    def condition(self, groups: list[Observations]) -> Posterior:
        generator = torch.Generator().manual_seed(self._seed)
        groups = [group[draw(chances(group.kinds), _OBSERVED // len(groups) + 1, generator)] for group in groups]
        return condition(self.network.process, groups, _INDUCING, generator)

    def decode(self, levels: list[Tensor], posterior: Posterior) -> Tensor:
        with self._hardware.mixed_precision():
            return self.network.decode(levels, self.network.regress(levels[-1], posterior))
