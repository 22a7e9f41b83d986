"""The pretrained GP-UNet on its device, with the steps that planes and volumes both train and predict by."""

from collections.abc import Callable

import torch
from torch import Tensor

from napari_fewshot.features.encoders import load_convnet
from napari_fewshot.gp import Posterior
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.planes.observations import Observations, chances, condition, draw
from napari_fewshot.planes.pretrained_unet import pretrained_gp_unet
from napari_fewshot.progress import Monitor
from napari_fewshot.training.episodes import Episode
from napari_fewshot.training.loop import Budget, TrainingSummary, train

_RATE, _PRETRAINED_RATE, _DECAY = 3e-3, 2.5e-4, 0.05
# About as many points as an episode's support, so that the decoder meets the covariances that it knows.
_INDUCING, _OBSERVED = 256, 1024


class TrainableUNet:
    """All tensors have a leading batch axis, and may come from any device."""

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
        self, episode_loss: Callable[[], Tensor], validation_loss: Callable[[], float], budget: Budget, monitor: Monitor
    ) -> TrainingSummary:
        pretrained = set(self._convnet.parameters())
        groups = [
            {"params": list(self._convnet.parameters()), "lr": _PRETRAINED_RATE},
            {"params": [own for own in self.network.parameters() if own not in pretrained], "lr": _RATE},
        ]
        optimiser = torch.optim.AdamW(groups, weight_decay=_DECAY, fused=True)
        return train(self.network, optimiser, episode_loss, validation_loss, budget, monitor)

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
