"""GP-UNet (Saha, Choi and Whitaker): a U-Net whose bottleneck is a GP from encoded images to encoded masks."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from napari_fewshot.gp import GaussianProcess, Posterior


def convolutions(inputs: int, outputs: int, count: int, stride: int = 1) -> nn.Sequential:
    """`count` times 3x3 convolution, batch norm and ReLU. Unlike instance norm, this gives tiles no seams."""
    layers: list[nn.Module] = []
    for index in range(count):
        convolution = nn.Conv2d(outputs if index else inputs, outputs, 3, 1 if index else stride, 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class ConvEncoder(nn.Module):
    """Levels of the given `widths`, finest first. The first has `first_stride`, and each later one halves the grid."""

    def __init__(self, inputs: int, widths: Sequence[int], depth: int, first_stride: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            convolutions(before, after, depth, 2 if index else first_stride)
            for index, (before, after) in enumerate(pairwise([inputs, *widths]))
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x := stage(x) for stage in self.stages]


class Decoder(nn.Module):
    """Climbs from the bottleneck through skip connections to logits at every pixel.

    `skips`, `widths` and `depths` describe its levels, coarsest first. The last level has `last_stride`.
    """

    def __init__(
        self,
        inputs: int,
        skips: Sequence[int],
        widths: Sequence[int],
        depths: Sequence[int],
        outputs: int,
        last_stride: int,
    ) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            convolutions(below + skip, width, depth)
            for below, skip, width, depth in zip([inputs, *widths[:-1]], skips, widths, depths, strict=True)
        )
        self.head = nn.Sequential(nn.Conv2d(widths[-1], outputs * last_stride**2, 1), nn.PixelShuffle(last_stride))

    def forward(self, x: Tensor, skips: list[Tensor]) -> Tensor:
        for stage, skip in zip(self.stages, skips, strict=True):
            x = stage(torch.cat([F.interpolate(x.to(skip.dtype), skip.shape[2:]), skip], 1))
        return self.head(x)


class GPUNet(nn.Module):
    """The three trainable parts around a GP.

    `image_encoder` returns levels, finest first. The last is the GP's latent space, and the others are
    the decoder's skips. `mask_encoder` returns levels whose last has the latent grid. The decoder's
    bottleneck takes the posterior mean and the `window` x `window` local covariances.
    """

    def __init__(
        self,
        image_encoder: nn.Module,
        mask_encoder: nn.Module,
        decoder: Decoder,
        process: GaussianProcess,
        labels: int,
        window: int = 5,
    ) -> None:
        super().__init__()
        self.image_encoder, self.mask_encoder, self.decoder = image_encoder, mask_encoder, decoder
        self.process, self.labels, self.window = process, labels, window

    def observe(self, latent: Tensor, paint: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Latent points, encoded masks and highest labels of the cells that hold any of `paint` (B, H, W)."""
        one_hot = paint[..., None] == torch.arange(self.labels, device=paint.device, dtype=paint.dtype)
        encoded = self.mask_encoder(one_hot.float().permute(0, 3, 1, 2))[-1]
        rows, columns = latent.shape[2:]
        kinds = paint.unflatten(2, (columns, -1)).amax(3).unflatten(1, (rows, -1)).amax(2)
        painted = kinds >= 0
        return _points(latent)[painted], _points(encoded)[painted], kinds[painted].long()

    def regress(self, latent: Tensor, posterior: Posterior) -> Tensor:
        """The posterior mean and local covariances (B, T + window², h, w) on a query's latent grid."""
        grid = _points(latent)
        with torch.autocast(latent.device.type, enabled=False):
            moments = torch.cat([posterior.mean(grid), posterior.local_covariance(grid, self.window)], -1)
        return moments.permute(0, 3, 1, 2)

    def decode(self, levels: list[Tensor], moments: Tensor) -> Tensor:
        """Logits (B, labels, H, W), background first."""
        return self.decoder(moments, levels[-2::-1]).float()

    def forward(self, images: Tensor, paint: Tensor) -> Tensor:
        """One episode both ways round: each half of the batch is the support of the other half."""
        levels = self.image_encoder(images)
        latents = levels[-1].chunk(2)
        moments = []
        for query, support, masks in zip(latents, latents[::-1], paint.chunk(2)[::-1], strict=True):
            points, targets, _ = self.observe(support, masks)
            with torch.autocast(images.device.type, enabled=False):
                posterior = self.process.condition(points, targets)
            moments.append(self.regress(query, posterior))
        return self.decode(levels, torch.cat(moments))


def _points(level: Tensor) -> Tensor:
    return level.permute(0, 2, 3, 1).float()
