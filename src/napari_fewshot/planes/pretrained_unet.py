"""The GP-UNet that Fine-tune trains: pretrained, and light enough to learn in a minute on a CPU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from napari_fewshot.features.encoders import as_photograph
from napari_fewshot.gp import GaussianProcess
from napari_fewshot.planes.gp_unet import ConvEncoder, Decoder, GPUNet, convolutions

_STEM, _LATENT, _WINDOW = 16, 64, 5
_MASK_WIDTHS = (8, 16, 16)
_DECODER_WIDTHS, _DECODER_DEPTHS = (64, 48, 32, 16), (1, 1, 1, 1)


class PretrainedEncoder(nn.Module):
    """A stride-2 stem that sees every channel, the ConvNeXt's stages, and a projection to the latent space."""

    def __init__(self, convnet: nn.Module, channels: int) -> None:
        super().__init__()
        self.convnet = convnet
        # The gradients of the 7x7 depthwise filters would take a quarter of a step on a CPU.
        for module in convnet.modules():
            if isinstance(module, nn.Conv2d) and module.groups > 1:
                module.requires_grad_(False)
        self.stem = convolutions(channels, _STEM, 1, stride=2)
        widths = convnet.feature_info.channels()  # type: ignore[union-attr, operator]
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for width in widths)
        self.widths = [_STEM, *widths]
        self.latent = nn.Conv2d(self.widths[-1], _LATENT, 1)

    def forward(self, images: Tensor) -> list[Tensor]:
        levels = [norm(level) for norm, level in zip(self.norms, self.convnet(as_photograph(images)), strict=True)]
        # Points of norm √C suit the paper's kernel length of √C.
        latent = F.normalize(self.latent(levels[-1]).float()) * _LATENT**0.5
        return [self.stem(images.contiguous(memory_format=torch.channels_last)), *levels, latent]


def pretrained_gp_unet(convnet: nn.Module, channels: int, labels: int) -> GPUNet:
    """Build the network for images of `channels` and `labels` classes with background."""
    encoder = PretrainedEncoder(convnet, channels)
    masks = nn.Sequential(nn.AvgPool2d(4), ConvEncoder(labels, _MASK_WIDTHS, depth=1, first_stride=1))
    moments = _MASK_WIDTHS[-1] + _WINDOW**2
    decoder = Decoder(moments, encoder.widths[::-1], _DECODER_WIDTHS, _DECODER_DEPTHS, labels, last_stride=2)
    return GPUNet(encoder, masks, decoder, GaussianProcess(length=_LATENT**0.5, noise=0.1), labels, _WINDOW)
