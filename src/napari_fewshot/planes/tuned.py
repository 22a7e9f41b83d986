"""Fine-tuning a GP-UNet on the supports, and predicting with it on whatever is painted afterwards."""

import uuid
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.features.encoders import COARSEST
from napari_fewshot.gp import Posterior
from napari_fewshot.labels import UNKNOWN
from napari_fewshot.measure.agreement import dice, overlap
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.planes.plane import PaintedTile, PlaneTile
from napari_fewshot.planes.regression import local_peaks
from napari_fewshot.planes.trainable import TrainableUNet, by_supports
from napari_fewshot.planes.views import VIEWS, View, resized
from napari_fewshot.progress import Monitor
from napari_fewshot.tiles import cut
from napari_fewshot.training.episodes import Episodes, Example
from napari_fewshot.training.holdout import held_out
from napari_fewshot.training.loop import Budget, TrainingSummary
from napari_fewshot.training.losses import cross_entropy_and_dice

_VALIDATED, _VALIDATED_SIDE = 3, 384  # patches
# For one support and for many: the network's share of the vote, and what is added to its odds. That is a constant,
# and a part of the amount by which objects fill more of the training crops than of the planes.
_SHARES, _OFFSETS, _PRIOR_SHARES = (0.5, 0.7), (-0.6, 0.3), (0.0, 0.8)
_CORE, _CORE_REACH, _CORE_BONUS = 2.0, 4, 0.1  # the odds that an object should reach within so many pairs of pixels
_EARNING = 0.65, 0.85  # the Dice on the supports from which an untuned base has a vote, and a full one
_BOUND = 4.0  # on the network's odds at an equal share, so that a GP made sure by new paint can always outvote it


class TunedNetwork:
    """A GP-UNet with the `classes` and `channels` that it is trained for."""

    def __init__(
        self, features: TileFeatures, classes: tuple[int, ...], channels: int, seed: int, monitor: Monitor
    ) -> None:
        self._features, self.classes, self.channels, self._seed = features, classes, channels, seed
        self.unet = TrainableUNet(features, channels, len(classes), seed, monitor)
        self.unet.network.register_buffer("share", torch.zeros(()))
        self.unet.network.register_buffer("offsets", torch.zeros(len(classes)))
        self._key = uuid.uuid4()

    def learn(
        self, tiles: list[PaintedTile], target: Callable[[PaintedTile], Tensor], budget: Budget, monitor: Monitor
    ) -> TrainingSummary:
        """Train from the pretrained weights towards each tile's `target`."""
        unet, hardware, generator = self.unet, self._features.hardware, torch.Generator().manual_seed(self._seed)
        whole = [
            Example(*(part.to(hardware.device) for part in (tile.pixels, tile.paint, target(tile)))) for tile in tiles
        ]
        held = [held_out(tile.paint, generator).to(hardware.device) for tile in tiles]
        examples = [
            replace(e, paint=e.paint.masked_fill(mask, UNKNOWN), target=e.target.masked_fill(mask, UNKNOWN))
            for e, mask in zip(whole, held, strict=True)
        ]
        episodes = Episodes(examples, generator, tiles[0].plane.is_stained)
        patches = [(i, part) for i, mask in enumerate(held) for part in cut(mask.shape, _VALIDATED_SIDE, 0, COARSEST)]
        patches = [(i, part) for i, part in patches if whole[i].paint[part].max() >= 0]
        patches.sort(key=lambda own: -int((whole[own[0]].paint[own[1]][held[own[0]][own[1]]] > 0).sum()))
        drawn = torch.zeros(len(self.classes) + 1, device=hardware.device)

        def episode_loss() -> Tensor:
            episode = episodes.draw()
            drawn.add_(self._counts(episode.target))
            return torch.add(*cross_entropy_and_dice(unet.episode(episode), episode.target))

        def validation_loss() -> float:
            checked = [(unet.encode(whole[i].pixels[None, :, *part]), i, part) for i, part in patches[:_VALIDATED]]
            posterior = unet.condition(
                [unet.observe(own[-1], examples[i].paint[part][None]) for own, i, part in checked]
            )
            logits = torch.cat([unet.decode(own, posterior)[0][:, held[i][part]] for own, i, part in checked], 1)
            truth = torch.cat([whole[i].target[part][held[i][part]] for _, i, part in checked])
            return float(cross_entropy_and_dice(logits[None], truth[None])[1])

        supports = len({tile.plane for tile in tiles})
        summary = unet.train(episode_loss, validation_loss, supports, budget, monitor)
        excess = ((drawn + 1) / sum((self._counts(example.target) for example in whole), 1)).log()
        unet.network.get_buffer("share").fill_(by_supports(*_SHARES, supports))
        unet.network.get_buffer("offsets").copy_(
            by_supports(*_OFFSETS, supports)
            - by_supports(*_PRIOR_SHARES, supports) * (excess[1:] - excess[0]).clamp(0, 2)
        )
        return summary

    def condition(self, tiles: list[PaintedTile], classes: tuple[int, ...], monitor: Monitor) -> Posterior:
        """The latent GP given today's paint. A class that the network has not learnt is background to it."""
        own = [self.classes.index(value) + 1 if value in self.classes else 0 for value in classes]
        positions = torch.tensor([0, *own, UNKNOWN], dtype=torch.int8)
        groups = [
            self.unet.observe(self._levels(tile, VIEWS[0], monitor)[-1], positions[tile.paint[None].long()])
            for tile in tiles
        ]
        return self.unet.condition(groups)

    def log_odds(self, tile: PlaneTile, posterior: Posterior, monitor: Monitor) -> Tensor:
        """Each of `classes` against the background, as (classes, H, W), averaged over several views."""
        size = tile.pixels.shape[1:]
        views = [view.undo(self.unet.decode(self._levels(tile, view, monitor), posterior)[0], size) for view in VIEWS]
        logits = torch.stack(views).mean(0)
        return logits[1:] - logits[0] + self.unet.network.get_buffer("offsets")[:, None, None].to(logits.device)

    @property
    def share(self) -> float:
        return float(self.unet.network.get_buffer("share"))

    def earn_share(self, tiles: list[PaintedTile], posterior: Posterior, monitor: Monitor) -> None:
        """Give a network that was not trained on the supports a vote, by how well it draws them."""
        checked = sorted(tiles, key=lambda tile: -int((tile.paint > 0).sum()))[:_VALIDATED]
        answers = [self.unet.decode(self._levels(tile, VIEWS[0], monitor), posterior)[0] for tile in checked]
        drawn = torch.cat([own.argmax(0).flatten() for own in answers]).cpu().numpy()
        paint = torch.cat([tile.paint.flatten() for tile in checked]).numpy()
        fit = np.interp(dice(overlap((drawn > 0) & (paint >= 0), paint > 0)), _EARNING, (0, _SHARES[0]))
        self.unet.network.get_buffer("share").fill_(float(fit))

    def vote(self, odds: Tensor, own: Tensor) -> None:
        """Move the GP's `odds` towards the network's `own`, and lower them where neither is sure of anything near."""
        bound, coarse = _BOUND * (1 - self.share) / self.share, F.avg_pool2d(odds[None], 2)
        highest, lowest = F.max_pool2d(torch.cat([coarse, -coarse]), 3, 1, 1)
        # The network draws a border better, so beside one the GP has half its say.
        settled = resized(torch.zeros_like(coarse).clamp(-lowest, highest), odds.shape)[0]
        odds.lerp_(settled, 0.5).lerp_(own.clamp(-bound, bound), self.share)
        core = local_peaks(torch.maximum(F.avg_pool2d(odds[None], 2), coarse - _CORE), _CORE_REACH)
        odds += _CORE_BONUS - resized((_CORE - core).clamp(0, _CORE), odds.shape)[0] / 2

    def _counts(self, labels: Tensor) -> Tensor:
        return torch.stack([(labels == position).count_nonzero() for position in range(len(self.classes) + 1)])

    def _levels(self, tile: PlaneTile, view: View, monitor: Monitor) -> list[Tensor]:
        monitor.check()
        return self._features.cache.get(
            (tile.key, self._key, view), lambda: self.unet.encode(view.apply(tile.pixels)[None])
        )
