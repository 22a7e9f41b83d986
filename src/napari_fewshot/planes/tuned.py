"""Fine-tuning a GP-UNet on the supports, and predicting with it on whatever is painted afterwards."""

import uuid
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from napari_fewshot.gp import Posterior
from napari_fewshot.labels import UNKNOWN
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.planes.plane import PaintedTile, PlaneTile
from napari_fewshot.planes.trainable import TrainableUNet
from napari_fewshot.planes.views import VIEWS, View
from napari_fewshot.progress import Monitor
from napari_fewshot.training.episodes import Episodes, Example
from napari_fewshot.training.holdout import held_out
from napari_fewshot.training.loop import Budget, TrainingSummary
from napari_fewshot.training.losses import cross_entropy_and_dice

_VALIDATED_TILES = 3
# Objects fill far more of the training crops than of a plane, which inflates the network's odds.
_ODDS_OFFSET = -0.6


class TunedNetwork:
    """A GP-UNet with the `classes` and `channels` that it is trained for."""

    _unet: TrainableUNet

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
        whole = [
            Example(*(part.to(hardware.device) for part in (tile.pixels, tile.paint, target(tile)))) for tile in tiles
        ]
        held = [held_out(tile.paint, generator).to(hardware.device) for tile in tiles]
        examples = [
            replace(e, paint=e.paint.masked_fill(mask, UNKNOWN), target=e.target.masked_fill(mask, UNKNOWN))
            for e, mask in zip(whole, held, strict=True)
        ]
        episodes = Episodes(examples, generator, tiles[0].plane.is_stained)
        checked = sorted(range(len(tiles)), key=lambda i: -int((whole[i].paint[held[i]] > 0).sum()))[:_VALIDATED_TILES]

        def episode_loss() -> Tensor:
            episode = episodes.draw()
            return torch.add(*cross_entropy_and_dice(unet.episode(episode), episode.target))

        def validation_loss() -> float:
            levels = [unet.encode(examples[i].pixels[None]) for i in checked]
            groups = [unet.observe(own[-1], examples[i].paint[None]) for own, i in zip(levels, checked, strict=True)]
            posterior = unet.condition(groups)
            logits = torch.cat(
                [unet.decode(own, posterior)[0][:, held[i]] for own, i in zip(levels, checked, strict=True)], 1
            )
            truth = torch.cat([whole[i].target[held[i]] for i in checked])
            return float(cross_entropy_and_dice(logits[None], truth[None])[1])

        unet = self._unet = TrainableUNet(self._features, self.channels, len(self.classes), seed, monitor)
        return unet.train(episode_loss, validation_loss, budget, monitor)

    def condition(self, tiles: list[PaintedTile], classes: tuple[int, ...], monitor: Monitor) -> Posterior:
        """The latent GP given today's paint. A class that the network has not learnt is background to it."""
        own = [self.classes.index(value) + 1 if value in self.classes else 0 for value in classes]
        positions = torch.tensor([0, *own, UNKNOWN], dtype=torch.int8)
        groups = [
            self._unet.observe(self._levels(tile, VIEWS[0], monitor)[-1], positions[tile.paint[None].long()])
            for tile in tiles
        ]
        return self._unet.condition(groups)

    def log_odds(self, tile: PlaneTile, posterior: Posterior, monitor: Monitor) -> Tensor:
        """Each of `classes` against the background, as (classes, H, W), averaged over several views."""
        size = tile.pixels.shape[1:]
        views = [view.undo(self._unet.decode(self._levels(tile, view, monitor), posterior)[0], size) for view in VIEWS]
        logits = torch.stack(views).mean(0)
        return logits[1:] - logits[0] + _ODDS_OFFSET

    def _levels(self, tile: PlaneTile, view: View, monitor: Monitor) -> list[Tensor]:
        monitor.check()
        return self._features.cache.get(
            (tile.key, self._key, view), lambda: self._unet.encode(view.apply(tile.pixels)[None])
        )
