"""The GP-UNet that Fine-tune trains: pretrained, and light enough to learn in a minute on a CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from napari_fewshot.features.encoders import as_photograph
from napari_fewshot.gp import GaussianProcess
from napari_fewshot.networks.unet import ConvEncoder, Decoder, convolutions
from napari_fewshot.planes.gp_unet import GPUNet

_STEM, _LATENT, _WINDOW = 16, 64, 5
_MASK_WIDTHS = (8, 16, 16)
_DECODER_WIDTHS = (64, 48, 32, 16)


class PretrainedEncoder(nn.Module):
    """A stride-2 stem that sees every channel, the ConvNeXt's stages, and a projection to the latent space.

    After its `channels`, an image may have `guides`, which bypass the ConvNeXt and join every skip connection.
    """

    def __init__(self, convnet: nn.Module, channels: int, guides: int) -> None:
        super().__init__()
        self.convnet, self.channels = convnet, channels
        # The gradients of the 7x7 depthwise filters would take a quarter of a step on a CPU.
        for module in convnet.modules():
            if isinstance(module, nn.Conv2d) and module.groups > 1:
                module.requires_grad_(False)
        self.stem = convolutions(channels + guides, _STEM, 1, stride=2)
        widths = convnet.feature_info.channels()  # type: ignore[union-attr, operator]
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for width in widths)
        self.widths = [_STEM, *(width + guides for width in widths)]
        self.latent = nn.Conv2d(widths[-1], _LATENT, 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        images = images.contiguous(memory_format=torch.channels_last)
        photograph, guides = as_photograph(images[:, : self.channels]), images[:, self.channels :]
        levels = [norm(level) for norm, level in zip(self.norms, self.convnet(photograph), strict=True)]
        # Points of norm √C suit the paper's kernel length of √C.
        latent = F.normalize(self.latent(levels[-1]).float()) * _LATENT**0.5
        for index, level in enumerate(levels if guides.shape[1] else []):
            guides = F.avg_pool2d(guides, guides.shape[2] // level.shape[2])
            levels[index] = torch.cat([level, guides.to(level.dtype)], 1)
        return [self.stem(images), *levels, latent]


def pretrained_gp_unet(convnet: nn.Module, channels: int, labels: int, guides: int = 0) -> GPUNet:
    """Build the network for images of `channels` and `labels` classes with background."""
    encoder = PretrainedEncoder(convnet, channels, guides)
    masks = nn.Sequential(nn.AvgPool2d(4), ConvEncoder(labels, _MASK_WIDTHS, depth=1))
    moments = _MASK_WIDTHS[-1] + _WINDOW**2
    decoder = Decoder(moments, encoder.widths[::-1], _DECODER_WIDTHS, labels, last_stride=2, light=True)
    return GPUNet(encoder, masks, decoder, GaussianProcess(length=_LATENT**0.5, noise=0.1), labels, _WINDOW)
