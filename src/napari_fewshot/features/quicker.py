"""Layers that take the place of a frozen encoder's own, and give its features sooner on a CPU."""

import torch
from timm.layers import Mlp
from torch import Tensor, nn

from napari_fewshot.device import Hardware

# Without VNNI, a processor adds pairs of products in 16 bits, which leaves 7 for a weight.
_LARGEST_WEIGHT, _LARGEST_INPUT = 63, 255


def quicken(network: nn.Module, hardware: Hardware) -> None:
    """Replace those layers that have a quicker form on this `hardware`."""
    if hardware.device.type != "cpu":
        return
    for name, module in list(network.named_modules()):
        if isinstance(module, Mlp):
            module.act = _InPlaceGELU()
        elif isinstance(module, nn.Linear) and hardware.prefers_integers:
            network.set_submodule(name, IntegerLinear(module))


class _InPlaceGELU(nn.Module):
    """This takes a third of the time, as it needs no fresh memory, and sees that the values are contiguous."""

    def forward(self, x: Tensor) -> Tensor:
        torch.ops.aten.gelu_(x.movedim(1, -1) if x.ndim == 4 else x)
        return x


class IntegerLinear(nn.Module):
    """A `linear` layer in 8-bit integers. Each token has its own scale, as a few are far larger than the rest."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._scales = linear.weight.abs().amax(1).clamp(min=1e-12) / _LARGEST_WEIGHT
        integers = (linear.weight / self._scales[:, None]).round()
        self._packed = torch.ops.onednn.qlinear_prepack(integers.to(torch.int8), None)
        self._zeros = torch.zeros(len(integers), dtype=torch.long)
        self._sums, self.linear = integers.sum(1) * self._scales, linear

    def __reduce__(self) -> tuple[type, tuple[nn.Linear]]:
        """Packed weights cannot be copied or pickled."""
        return IntegerLinear, (self.linear,)

    def forward(self, x: Tensor) -> Tensor:
        """Only the tokens' differences from the mean of their picture are rounded."""
        mean = x.mean(1, keepdim=True)
        x = x - mean
        low = x.amin(-1, keepdim=True)
        step = (x.amax(-1, keepdim=True) - low).clamp(min=1e-12) / _LARGEST_INPUT
        integers = x.sub_(low - step / 2).mul_(1 / step).to(torch.int32).to(torch.uint8)
        y = torch.ops.onednn.qlinear_pointwise(
            integers, 1.0, 0, self._packed, self._scales, self._zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return y.mul_(step).addcmul_(low, self._sums).add_(self.linear(mean))
