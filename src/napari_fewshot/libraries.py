"""Loading torch's largest libraries on Linux, in a process that may have a window."""

import ctypes
import os
import sys
from importlib.util import find_spec
from pathlib import Path


def load_torch() -> None:
    """Do the slowest part of importing torch while other threads run on."""
    if sys.platform == "linux":
        _load("torch", "lib/libtorch_global_deps.so", os.RTLD_GLOBAL)
        _load("torch", "lib/libtorch.so", os.RTLD_LOCAL)


def load_triton_apart() -> None:
    """Load triton's library, if it is installed, so that it prefers its own symbols.

    timm imports torch's compiler, which imports triton, which contains LLVM. Mesa's graphics drivers
    have by then loaded another LLVM, and triton crashes on finding that one's symbols before its own.
    """
    if sys.platform == "linux":
        _load("triton", "_C/libtriton*.so", os.RTLD_DEEPBIND)


def _load(package: str, pattern: str, flags: int) -> None:
    """An import holds Python's lock while a library loads, and a call of dlopen does not. The import reports faults."""
    if (spec := find_spec(package)) and spec.origin:
        for library in Path(spec.origin).parent.glob(pattern):
            ctypes.CDLL(None).dlopen(os.fsencode(library), flags | os.RTLD_NOW)
