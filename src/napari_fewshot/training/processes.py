"""The processes that `torchrun` has started, or this one alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from napari_fewshot.device import Hardware, choose_hardware


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1
    device: torch.device | None = None

    def places(self, batch: int) -> range:
        """This process's part of a batch, which is rounded up so that all parts are equal."""
        return range(self.rank, -(-batch // self.count) * self.count, self.count)

    def share(self, module: nn.Module) -> nn.Module:
        """Average the gradients of whatever `module` returns."""
        return module if self.count == 1 else nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    def mean(self, value: float) -> float:
        if self.count == 1:
            return value
        dist.all_reduce(total := torch.tensor(value, dtype=torch.float64, device=self.device))
        return float(total) / self.count

    def from_first(self, value: Any) -> Any:
        """What the first process has, which alone reads and writes the checkpoint."""
        values = [value]
        if self.count > 1:
            dist.broadcast_object_list(values, device=self.device)
        return values[0]


@contextmanager
def joined(device: str | None) -> Iterator[tuple[Processes, Hardware]]:
    """Meet the other processes, if there are any. Each takes the GPU of its own number."""
    hardware = choose_hardware(device)
    if not dist.is_available() or not dist.is_torchelastic_launched():
        yield Processes(), hardware
        return
    if is_cuda := hardware.device.type == "cuda":
        hardware = choose_hardware(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(hardware.device)
    dist.init_process_group("nccl" if is_cuda else "gloo")
    try:
        yield Processes(dist.get_rank(), dist.get_world_size(), hardware.device), hardware
    finally:
        dist.destroy_process_group()
