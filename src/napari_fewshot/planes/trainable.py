"""The pretrained GP-UNet on its device, with the steps that planes and volumes both train and predict by."""

from collections.abc import Callable

import torch
from torch import Tensor

from napari_fewshot.features.encoders import load_convnet
from napari_fewshot.gp import Posterior
from napari_fewshot.io.project import Base
from napari_fewshot.networks.learner import Learner
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.planes.gp_unet import GPUNet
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
_NOISE = 0.2  # of a validation loss on so little paint


def by_supports(one: float, many: float, supports: int) -> float:
    """A setting between its values for `one` support and for `many`, on which a network overfits less."""
    return many + (one - many) / supports


def optimisers_for(network: GPUNet, supports: int) -> list[torch.optim.Optimizer]:
    pretrained = list(network.get_submodule("image_encoder.convnet").parameters())
    kept = set(pretrained)
    fresh = [own for own in network.parameters() if own not in kept]
    groups = [
        {"params": pretrained, "lr": by_supports(*_PRETRAINED_RATES, supports)},
        {"params": [own for own in fresh if not Muon.suits(own)], "lr": _RATE},
    ]
    return [
        torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=_DECAY, fused=True),
        Muon(filter(Muon.suits, fresh), _MUON_RATE, _DECAY),
    ]


class TrainableUNet(Learner):
    """All tensors have a leading batch axis, and may come from any device."""

    def __init__(
        self, frozen: TileFeatures, channels: int, classes: int, seed: int, monitor: Monitor, guides: int = 0
    ) -> None:
        def build() -> GPUNet:
            return pretrained_gp_unet(load_convnet(frozen.weights, monitor), channels, classes + 1, guides)

        super().__init__(build, frozen.hardware, seed)

    def start_from(self, base: Base) -> None:
        """Take what fits of a meta-trained network, which knows three colours and one class."""
        for name, own in self.network.state_dict().items():
            if name in base.tensors:
                theirs = torch.tensor(base.tensors[name])
                if own.ndim == 4 and (own.shape[1], theirs.shape[1]) == (1, 3):
                    theirs = theirs.sum(1, keepdim=True)
                if own.shape == theirs.shape:
                    own.copy_(theirs)

    def train(
        self,
        episode_loss: Callable[[], Tensor],
        validation_loss: Callable[[], float],
        supports: int,
        budget: Budget,
        monitor: Monitor,
    ) -> TrainingSummary:
        optimisers = optimisers_for(self.network, supports)
        summary = train(self.network, optimisers, episode_loss, validation_loss, budget, monitor, tolerance=_NOISE)
        self.steps = summary.steps
        return summary

    def episode(self, episode: Episode) -> Tensor:
        """The logits of each half of the episode, given the other."""
        with self.hardware.mixed_precision():
            return self.network(episode.pixels.to(self.hardware.device), episode.paint.to(self.hardware.device))

    def encode(self, pixels: Tensor) -> list[Tensor]:
        with self.hardware.mixed_precision():
            return self.network.image_encoder(pixels.to(self.hardware.device))

    def observe(self, latent: Tensor, paint: Tensor) -> Observations:
        with self.hardware.mixed_precision():
            points, targets, kinds = self.network.observe(latent, paint.to(latent.device))
        return Observations(points, targets, kinds.cpu())

    def condition(self, groups: list[Observations]) -> Posterior:
        generator = torch.Generator().manual_seed(self.seed)
        groups = [group[draw(chances(group.kinds), _OBSERVED // len(groups) + 1, generator)] for group in groups]
        return condition(self.network.process, groups, _INDUCING, generator)

    def decode(self, levels: list[Tensor], posterior: Posterior) -> Tensor:
        with self.hardware.mixed_precision():
            return self.network.decode(levels, self.network.regress(levels[-1], posterior))
