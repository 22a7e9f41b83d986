"""GP-UNet as its paper has it, and the networks that the paper compares it with."""

from pathlib import Path
from typing import Any

import timm
from torch import nn

from napari_fewshot.features.encoders import load_convnet
from napari_fewshot.features.weights import pretrained
from napari_fewshot.gp import GaussianProcess
from napari_fewshot.io.manifest import Design
from napari_fewshot.networks.unet import ConvEncoder, Decoder, scaled
from napari_fewshot.planes.gp_unet import GPUNet
from napari_fewshot.planes.pretrained_unet import pretrained_gp_unet
from napari_fewshot.progress import Monitor

STRIDE = 32
_WIDTHS, _MASK_WIDTHS = (32, 64, 128, 256, 512, 1024), (8, 16, 32, 64, 64, 64)
_NOISE, _WINDOW = 0.1, 5


def resnet(name: str, fetch: tuple[Path | None, Monitor] | None, **options: Any) -> nn.Module:
    """A ResNet's levels. It is pretrained if told where to `fetch` the weights from."""
    if fetch is None:
        return timm.create_model(name, features_only=True, **options)
    return pretrained(f"{name}.a1_in1k", fetch[0], fetch[1], features_only=True, **options)


def plane_network(design: Design, fetch: tuple[Path | None, Monitor] | None = None) -> GPUNet:
    """A network for three colours and one class."""
    if design.recipe == "default":
        return pretrained_gp_unet(load_convnet(*fetch or (None, Monitor())), channels=3, labels=2)
    widths, masks = scaled(_WIDTHS, design.width), scaled(_MASK_WIDTHS, design.width**0.5)
    if design.encoder == "unet":
        encoder, levels = ConvEncoder(3, widths, depth=2), widths
    else:
        encoder = resnet(design.encoder, fetch)  # type: ignore[assignment]
        levels = encoder.feature_info.channels()  # type: ignore[union-attr, operator]
    decoder = Decoder(
        masks[-1] + _WINDOW**2 if design.gp else levels[-1],
        levels[-2::-1],
        widths[-2::-1][: len(levels) - 1],
        outputs=2,
        last_stride=STRIDE >> len(levels) - 1,
    )
    process = GaussianProcess(length=levels[-1] ** 0.5, scale=1, noise=_NOISE**2)
    return GPUNet(encoder, ConvEncoder(2, masks, depth=2) if design.gp else None, decoder, process, 2, _WINDOW)
