"""Fine-tuning for volumes: a GP-UNet on slabs of slices, which learns to put a rough segmentation right."""

import torch
from torch import Tensor

from napari_fewshot.features.encoders import COARSEST
from napari_fewshot.gp import Posterior
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.planes.trainable import TrainableUNet
from napari_fewshot.progress import Monitor, Progress
from napari_fewshot.training.episodes import Episode
from napari_fewshot.training.loop import Budget, TrainingSummary
from napari_fewshot.training.losses import cross_entropy_and_dice
from napari_fewshot.volumes.atlas import Atlas, softened
from napari_fewshot.volumes.episodes import Slabs, VolumeEpisodes
from napari_fewshot.volumes.features import Region
from napari_fewshot.volumes.grid import resize
from napari_fewshot.volumes.regression import with_background

_GUESS_GAIN = 5.0  # the guess is added to the logits, so the network starts from it
_VALIDATED, _CONDITIONED = 3, 4  # episodes
_ZOOMS = (0.85, 1.0, 1.2)
_BATCH = 8


class VolumeNetwork:
    """A GP-UNet with the `classes` and `channels` that it is trained for."""

    def __init__(
        self, frozen: TileFeatures, classes: tuple[int, ...], channels: int, seed: int, monitor: Monitor
    ) -> None:
        self.classes, self.channels, self._seed = classes, channels, seed
        seen = 3 if channels == 1 else channels
        self.unet = TrainableUNet(frozen, seen, len(classes), seed, monitor, guides=len(classes))

    def learn(self, atlases: list[Atlas], budget: Budget, monitor: Monitor) -> TrainingSummary:
        episodes = VolumeEpisodes(atlases, torch.Generator().manual_seed(self._seed))
        checked = [episodes.draw(validation=True) for _ in range(_VALIDATED)]

        def losses(episode: Episode) -> tuple[Tensor, Tensor]:
            logits = self._with_guess(self.unet.episode(episode), episode.pixels)
            return cross_entropy_and_dice(logits, episode.target.to(logits.device))

        return self.unet.train(
            lambda: torch.add(*losses(episodes.draw())),
            lambda: sum(float(losses(episode)[0]) for episode in checked) / len(checked),
            len(atlases),
            budget,
            monitor,
        )

    def vote(self, region: Region, scores: Tensor, atlases: list[Atlas], monitor: Monitor) -> Tensor:
        """The probabilities of the background and each class on the grid of `scores`, which are the guess."""
        posterior, slabs = self._condition(atlases), Slabs(region)
        sizes = torch.stack([atlas.sizes for atlas in atlases]).amax(0)
        guess = softened(torch.eye(scores.shape[-1])[scores.max(-1).indices], region.fine, sizes)
        total = torch.zeros_like(scores)
        for done, zoom in enumerate(_ZOOMS):
            sides = (region.fine.size[1:] * zoom / slabs.pixel / COARSEST).round().clamp(min=2) * COARSEST
            grid = region.fine.cut([len(scores), *sides.tolist()])
            for start in range(0, len(scores), _BATCH):
                monitor.report(Progress("Refining", (done + start / len(scores)) / len(_ZOOMS)))
                part = slice(start, start + _BATCH)
                points = grid.points(part)
                pixels = torch.cat([slabs.read(points), resize(guess[part], points.shape).movedim(-1, 1)], 1)
                logits = self._with_guess(self.unet.decode(self.unet.encode(pixels), posterior), pixels)
                total[part] += resize(logits.softmax(1).movedim(1, -1).cpu(), total[part].shape)
        return total / len(_ZOOMS)

    def _condition(self, atlases: list[Atlas]) -> Posterior:
        episodes = VolumeEpisodes(atlases, torch.Generator().manual_seed(self._seed))
        drawn = (episodes.draw() for _ in range(_CONDITIONED))
        return self.unet.condition([self.unet.observe(self.unet.encode(e.pixels)[-1], e.target) for e in drawn])

    def _with_guess(self, logits: Tensor, pixels: Tensor) -> Tensor:
        guess = with_background(pixels[:, -len(self.classes) :].movedim(1, -1)).movedim(-1, 1)
        return logits + _GUESS_GAIN * guess.to(logits.device)
