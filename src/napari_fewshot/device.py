"""Where networks run, and in which precision."""

import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch

from napari_fewshot.errors import FewShotError


@dataclass(frozen=True)
class Hardware:
    """A torch device and the type in which its networks are fastest. The GP is always float32."""

    device: torch.device
    dtype: torch.dtype

    @property
    def prefers_integers(self) -> bool:
        """An x86 processor without bfloat16 multiplies 8-bit integers about twice as fast as float32."""
        is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") and torch.backends.mkldnn.is_available()
        return self.device.type == "cpu" and self.dtype == torch.float32 and is_x86

    def mixed_precision(self) -> AbstractContextManager[object]:
        """Autocast to `dtype`, for networks that keep float32 weights."""
        if self.dtype == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self.dtype)


def choose_hardware(name: str | None = None) -> Hardware:
    """Take the named device or, for None and "auto", the first of CUDA, MPS and CPU that exists."""
    present = [f"cuda:{i}" for i in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    present += ["cuda"] * bool(present) + ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    if name is None or name == "auto":
        name = present[0]
    if name not in present:
        raise FewShotError(f"This machine has no device '{name}': choose from auto, {', '.join(present)}.")
    device = torch.device(name)
    return Hardware(device, torch.bfloat16 if _has_native_bfloat16(device) else torch.float32)


def _has_native_bfloat16(device: torch.device) -> bool:
    # Emulated bfloat16 is several times slower than float32.
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    ceiling = os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT").upper()
    allowed = any(word in ceiling for word in ("DEFAULT", "ALL", "BF16", "FP16", "AMX", "AVX10"))
    return device.type == "cpu" and allowed and torch.cpu._is_avx512_bf16_supported()
