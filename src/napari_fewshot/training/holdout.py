"""Setting some of the paint aside to validate on."""

import torch
import torch.nn.functional as F
from torch import Tensor

_ONE_IN = 12


def held_out(paint: Tensor, generator: torch.Generator, block: int = 16) -> Tensor:
    """Mark one in twelve of the square blocks of each label in `paint` (H, W), as booleans (H, W).

    Small scattered blocks leave most of every object to learn from, which matters with one support.
    A label with fewer than twelve blocks keeps them all.
    """
    kinds = F.max_pool2d(paint[None].float(), block)[0]
    held = torch.zeros(kinds.numel(), dtype=torch.bool)
    for label in range(int(kinds.max()) + 1):
        blocks = (kinds.flatten() == label).nonzero()[:, 0]
        held[blocks[torch.randperm(len(blocks), generator=generator)[: len(blocks) // _ONE_IN]]] = True
    return held.view_as(kinds).repeat_interleave(block, 0).repeat_interleave(block, 1)
