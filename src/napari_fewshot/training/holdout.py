"""Setting some of the paint aside to validate on."""

import torch
import torch.nn.functional as F
from torch import Tensor

_BLOCK, _ONE_IN = 16, 12


def held_out(paint: Tensor, generator: torch.Generator) -> Tensor:
    """Mark one in twelve of the 16-pixel blocks of each label in `paint` (H, W), as booleans (H, W).

    Small scattered blocks leave most of every object to learn from, which matters with one support.
    A label with fewer than twelve blocks keeps them all.
    """
    kinds = F.max_pool2d(paint[None].float(), _BLOCK)[0]
    held = torch.zeros(kinds.numel(), dtype=torch.bool)
    for label in range(int(kinds.max()) + 1):
        blocks = (kinds.flatten() == label).nonzero()[:, 0]
        held[blocks[torch.randperm(len(blocks), generator=generator)[: len(blocks) // _ONE_IN]]] = True
    return held.view_as(kinds).repeat_interleave(_BLOCK, 0).repeat_interleave(_BLOCK, 1)
