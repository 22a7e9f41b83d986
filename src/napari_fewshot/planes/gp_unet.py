"""GP-UNet (Saha, Choi and Whitaker): a U-Net whose bottleneck is a GP from encoded images to encoded masks."""

import torch
from torch import Tensor, nn

from napari_fewshot.gp import GaussianProcess, Posterior
from napari_fewshot.networks.unet import Decoder


class GPUNet(nn.Module):
    """The three trainable parts around a GP.

    `image_encoder` returns levels, finest first. The last is the GP's latent space, and the others are
    the decoder's skips. `mask_encoder` returns levels whose last has the latent grid. The decoder's
    bottleneck takes the posterior mean and the `window` x `window` local covariances. With no
    `mask_encoder`, it takes the last level itself, and this is a plain U-Net that hears no support.
    """

    def __init__(
        self,
        image_encoder: nn.Module,
        mask_encoder: nn.Module | None,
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
        rows, columns = latent.shape[2:]
        kinds = paint.unflatten(2, (columns, -1)).amax(3).unflatten(1, (rows, -1)).amax(2)
        painted = kinds >= 0
        return _points(latent)[painted], self._encoded(latent, paint)[painted], kinds[painted].long()

    def regress(self, latent: Tensor, posterior: Posterior) -> Tensor:
        """The posterior mean and local covariances (B, T + window², h, w) on a query's latent grid."""
        if self.mask_encoder is None:
            return latent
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

    def episodes(self, images: Tensor, masks: Tensor) -> Tensor:
        """The logits of B queries. `images` holds these, and then K supports for each, with `masks` (B, K, H, W)."""
        count = len(masks)
        levels = self.image_encoder(images if self.mask_encoder else images[:count])
        queries, supports = levels[-1][:count], levels[-1][count:]
        if self.mask_encoder is not None:
            encoded = _points(supports), self._encoded(supports, masks.flatten(0, 1))
            observed = zip(*(own.reshape(count, -1, own.shape[-1]) for own in encoded), strict=True)
            with torch.autocast(images.device.type, enabled=False):
                posteriors = [self.process.condition(points, targets) for points, targets in observed]
            queries = torch.cat(list(map(self.regress, queries.split(1), posteriors)))
        return self.decode([level[:count] for level in levels], queries)

    def _encoded(self, latent: Tensor, paint: Tensor) -> Tensor:
        if self.mask_encoder is None:
            return _points(latent[:, :0])
        one_hot = paint[..., None] == torch.arange(self.labels, device=paint.device, dtype=paint.dtype)
        return _points(self.mask_encoder(one_hot.float().permute(0, 3, 1, 2))[-1])


def _points(level: Tensor) -> Tensor:
    return level.permute(0, 2, 3, 1).float()
