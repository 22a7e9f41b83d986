"""Loading torch's largest libraries on Linux, in a process that may have a window."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import PathFinder
from pathlib import Path


class _BeforeTorch(MetaPathFinder):
    """torch first chooses among the CUDA libraries, so its own must not be loaded until it asks for them."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if sys.platform != "linux":
            return
        if name == "torch":
            _load("torch", "lib/libtorch_global_deps.so", os.RTLD_GLOBAL)
        elif name == "torch._C":
            _load("torch", "lib/libtorch.so", os.RTLD_LOCAL)


@contextmanager
def threads_running() -> Iterator[None]:
    """Inside, other threads run on during the slowest parts of importing torch."""
    sys.meta_path.insert(0, finder := _BeforeTorch())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def load_triton_apart() -> None:
    """Load triton's library, if it is installed, so that it prefers its own symbols.

    timm imports torch's compiler, which imports triton, which contains LLVM. Mesa's graphics drivers
    have by then loaded another LLVM, and triton crashes on finding that one's symbols before its own.
    """
    if sys.platform == "linux":
        _load("triton", "_C/libtriton*.so", os.RTLD_DEEPBIND)


def _load(package: str, pattern: str, flags: int) -> None:
    """An import holds Python's lock while a library loads, and a call of dlopen does not. The import reports faults."""
    if (spec := PathFinder.find_spec(package)) and spec.origin:
        for library in Path(spec.origin).parent.glob(pattern):
            ctypes.CDLL(None).dlopen(os.fsencode(library), flags | os.RTLD_NOW)
