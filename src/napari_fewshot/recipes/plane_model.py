"""Predicting with a meta-trained GP-UNet, a class at a time, and fine-tuning it as its paper does."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from napari_fewshot.errors import FewShotError
from napari_fewshot.features.encoders import as_photograph
from napari_fewshot.gp import Posterior
from napari_fewshot.labels import UNKNOWN
from napari_fewshot.planes.observations import Observations, condition
from napari_fewshot.planes.plane import PaintedTile, PlaneTile, Support
from napari_fewshot.planes.tiled import Painting, TiledModel
from napari_fewshot.progress import Monitor
from napari_fewshot.recipes.base_model import BaseModel, Started
from napari_fewshot.recipes.paper_unet import STRIDE, plane_network
from napari_fewshot.recipes.plane_course import TUNING_RATE, Picture, PlaneCourse, Task
from napari_fewshot.training.holdout import held_out
from napari_fewshot.training.loop import Budget, TrainingSummary

_EXACT = 10_240  # cells: ten supports of 1,024 pixels a side
_INDUCING = 2048


@dataclass(frozen=True)
class _Fit:
    """The GP regresses each class's encoded mask, and then each class's share of a cell, which is the mean shown."""

    painting: Painting
    network: Started
    posterior: Posterior


class PaperUNetModel(BaseModel, TiledModel):
    build = staticmethod(plane_network)
    _fit: _Fit | None = None

    def condition(self, painting: Painting, monitor: Monitor) -> _Fit:
        old, network = self._fit, self.in_use
        if old and old.painting is painting and old.network is network:
            return old
        if not self.design.gp and len(painting.classes) > 1:
            raise FewShotError("A base without the GP cannot be told which class to find: paint only one.")
        groups = [self._observe(network, tile, len(painting.classes), monitor) for tile in painting.tiles]
        limit = _EXACT if sum(map(len, groups)) <= _EXACT else _INDUCING
        posterior = condition(network.unet.network.process, groups, limit, torch.Generator().manual_seed(self.seed))
        self._fit = _Fit(painting, network, posterior)
        return self._fit

    @torch.no_grad()
    def fine_tune(self, supports: list[Support], budget: Budget | None, monitor: Monitor) -> TrainingSummary:
        painting, generator = self.fit(supports, monitor).painting, torch.Generator().manual_seed(self.seed)
        tuned, pairs = self.new_network(painting.classes, painting.channels, monitor), []
        for tile in painting.tiles:
            held = held_out(tile.paint, generator)
            pairs.append([Picture(tile.pixels, tile.paint.masked_fill(own, UNKNOWN)) for own in (held, ~held)])
        tasks = []
        for position in range(1, len(painting.classes) + 1):
            pictures, checked = (
                [own[side] for own in pairs if (own[side].labels == position).any()] for side in (0, 1)
            )
            tasks += [Task(position, pictures, checked)] * bool(pictures)
        design = self.design.changed(shots=min(len(supports), self.design.shots))
        return self.teach(tuned, PlaneCourse(tuned.unet, design, tasks, TUNING_RATE), budget, monitor)

    def opinion(self, fit: _Fit, tile: PlaneTile, monitor: Monitor) -> tuple[Tensor, Tensor, Tensor]:
        unet, count, levels = fit.network.unet, len(fit.painting.classes), self._levels(fit.network, tile, monitor)
        grid, weights, odds = levels[-1].permute(0, 2, 3, 1).float(), fit.posterior.weights, []
        for own in weights[:, :-count].tensor_split(count, 1):
            with unet.hardware.mixed_precision():
                logits = unet.network.decode(
                    levels, unet.network.regress(levels[-1], replace(fit.posterior, weights=own))
                )
            odds.append(logits[0, 1] - logits[0, 0])
        mean = replace(fit.posterior, weights=weights[:, -count:]).mean(grid).permute(0, 3, 1, 2)
        coarse = torch.cat([mean, fit.posterior.variance(grid)[None]], 1)
        maps = torch.cat([torch.stack(odds), F.interpolate(coarse, scale_factor=STRIDE, mode="bilinear")[0]])
        rows, columns = tile.pixels.shape[1:]
        return maps[:, :rows, :columns].split([count, count, 1])

    def _observe(self, network: Started, tile: PaintedTile, count: int, monitor: Monitor) -> Observations:
        unet, latent = network.unet, self._levels(network, tile, monitor)[-1]
        paint = F.pad(tile.paint, _padding(tile.paint), value=UNKNOWN)[None].to(latent.device)
        masks = [torch.where(paint == UNKNOWN, UNKNOWN, paint == position) for position in range(1, count + 1)]
        with unet.hardware.mixed_precision():
            observed = [unet.network.observe(latent, mask) for mask in masks]
        known = F.avg_pool2d((paint >= 0).float(), STRIDE)[0]
        shares = (F.avg_pool2d((torch.cat(masks) > 0).float(), STRIDE) / known)[:, known > 0].T
        kinds = torch.stack([own[2] for own in observed]).amax(0).cpu()
        return Observations(observed[0][0], torch.cat([*(own[1] for own in observed), shares], 1), kinds)

    def _levels(self, network: Started, tile: PlaneTile, monitor: Monitor) -> list[Tensor]:
        def encode() -> list[Tensor]:
            hardware = network.unet.hardware
            pixels = F.pad(tile.pixels[None].to(hardware.device), _padding(tile.pixels), "replicate")
            with hardware.mixed_precision():
                return network.unet.network.image_encoder(as_photograph(pixels))

        monitor.check()
        return self.features.cache.get((tile.key, network), encode)


def _padding(plane: Tensor) -> tuple[int, ...]:
    return 0, -plane.shape[-1] % STRIDE, 0, -plane.shape[-2] % STRIDE
