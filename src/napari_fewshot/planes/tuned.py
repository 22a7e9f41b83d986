"""Fine-tuning a GP-UNet on the supports, and predicting with it on whatever is painted afterwards."""

import uuid
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from napari_fewshot.features.encoders import load_convnet
from napari_fewshot.gp import Posterior
from napari_fewshot.labels import UNKNOWN
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.planes.gp_unet import GPUNet
from napari_fewshot.planes.observations import Observations, chances, condition, draw
from napari_fewshot.planes.plane import PaintedTile, PlaneTile
from napari_fewshot.planes.pretrained_unet import pretrained_gp_unet
from napari_fewshot.planes.views import VIEWS, View
from napari_fewshot.progress import Monitor
from napari_fewshot.training.episodes import Episodes, Example
from napari_fewshot.training.holdout import held_out
from napari_fewshot.training.loop import Budget, TrainingSummary, train
from napari_fewshot.training.losses import cross_entropy_and_dice

_RATE, _PRETRAINED_RATE, _DECAY = 3e-3, 2.5e-4, 0.05
# About as many points as an episode's support, so that the decoder meets the covariances that it knows.
_INDUCING, _OBSERVED = 256, 1024
_VALIDATED_TILES = 3
# Objects fill far more of the training crops than of a plane, which inflates the network's odds.
_ODDS_OFFSET = -0.6


class TunedNetwork:
    """A GP-UNet with the `classes` and `channels` that it is trained for."""

    network: GPUNet

    def __init__(self, features: TileFeatures, classes: tuple[int, ...], channels: int) -> None:
        self._features, self.classes, self.channels = features, classes, channels
        self._key = uuid.uuid4()

    def learn(
        self,
        tiles: list[PaintedTile],
        target: Callable[[PaintedTile], Tensor],
        budget: Budget,
        seed: int,
        monitor: Monitor,
    ) -> TrainingSummary:
        """Train from the pretrained weights towards each tile's `target`."""
        hardware, generator = self._features.hardware, torch.Generator().manual_seed(seed)
        whole = [Example(*(part.to(hardware.device) for part in (tile.pixels, tile.paint, target(tile)))) for tile in tiles]
        held = [held_out(tile.paint, generator).to(hardware.device) for tile in tiles]
        examples = [
            replace(e, paint=e.paint.masked_fill(mask, UNKNOWN), target=e.target.masked_fill(mask, UNKNOWN))
            for e, mask in zip(whole, held, strict=True)
        ]
        episodes = Episodes(examples, generator, tiles[0].plane.is_stained)
        checked = sorted(range(len(tiles)), key=lambda i: -int((whole[i].paint[held[i]] > 0).sum()))[:_VALIDATED_TILES]

        def episode_loss() -> Tensor:
            episode = episodes.draw()
            with hardware.mixed_precision():
                logits = self.network(episode.pixels, episode.paint)
            return torch.add(*cross_entropy_and_dice(logits, episode.target))

        def validation_loss() -> float:
            levels = [self._encode(examples[i].pixels) for i in checked]
            groups = [self._observe(own[-1], examples[i].paint) for own, i in zip(levels, checked, strict=True)]
            posterior = self._condition(groups, seed)
            logits = torch.cat(
                [self._decode(own, posterior)[:, held[i]] for own, i in zip(levels, checked, strict=True)], 1
            )
            truth = torch.cat([whole[i].target[held[i]] for i in checked])
            return float(cross_entropy_and_dice(logits[None], truth[None])[1])

        self.network, optimiser = self._build(seed, monitor)
        return train(self.network, optimiser, episode_loss, validation_loss, budget, monitor)

    def condition(self, tiles: list[PaintedTile], classes: tuple[int, ...], seed: int, monitor: Monitor) -> Posterior:
        """The latent GP given today's paint. A class that the network has not learnt is background to it."""
        own = [self.classes.index(value) + 1 if value in self.classes else 0 for value in classes]
        positions = torch.tensor([0, *own, UNKNOWN], dtype=torch.int8)
        groups = [self._observe(self._levels(tile, VIEWS[0], monitor)[-1], positions[tile.paint.long()]) for tile in tiles]
        return self._condition(groups, seed)

    def log_odds(self, tile: PlaneTile, posterior: Posterior, monitor: Monitor) -> Tensor:
        """Each of `classes` against the background, as (classes, H, W), averaged over several views."""
        size = tile.pixels.shape[1:]
        views = [view.undo(self._decode(self._levels(tile, view, monitor), posterior), size) for view in VIEWS]
        logits = torch.stack(views).mean(0)
        return logits[1:] - logits[0] + _ODDS_OFFSET

    def _build(self, seed: int, monitor: Monitor) -> tuple[GPUNet, torch.optim.Optimizer]:
        # Initial weights come from torch's global generator, which is the caller's.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            convnet = load_convnet(self._features.weights, monitor)
            network = pretrained_gp_unet(convnet, self.channels, len(self.classes) + 1)
        network.to(self._features.hardware.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        pretrained = set(convnet.parameters())
        groups = [
            {"params": list(convnet.parameters()), "lr": _PRETRAINED_RATE},
            {"params": [parameter for parameter in network.parameters() if parameter not in pretrained], "lr": _RATE},
        ]
        return network, torch.optim.AdamW(groups, weight_decay=_DECAY, fused=True)

    def _levels(self, tile: PlaneTile, view: View, monitor: Monitor) -> list[Tensor]:
        monitor.check()
        return self._features.cache.get((tile.key, self._key, view), lambda: self._encode(view.apply(tile.pixels)))

    def _encode(self, pixels: Tensor) -> list[Tensor]:
        with self._features.hardware.mixed_precision():
            return self.network.image_encoder(pixels[None].to(self._features.hardware.device))

    def _observe(self, latent: Tensor, paint: Tensor) -> Observations:
        with self._features.hardware.mixed_precision():
            points, targets, kinds = self.network.observe(latent, paint[None].to(latent.device))
        return Observations(points, targets, kinds.cpu())

    def _condition(self, groups: list[Observations], seed: int) -> Posterior:
        generator = torch.Generator().manual_seed(seed)
        groups = [group[draw(chances(group.kinds), _OBSERVED // len(groups) + 1, generator)] for group in groups]
        return condition(self.network.process, groups, _INDUCING, generator)

    def _decode(self, levels: list[Tensor], posterior: Posterior) -> Tensor:
        with self._features.hardware.mixed_precision():
            return self.network.decode(levels, self.network.regress(levels[-1], posterior))[0]
