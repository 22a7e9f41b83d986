"""Keeping the import of timm from crashing a process that has an OpenGL window.

On Linux, timm imports torch's compiler, which imports triton, which contains LLVM. Mesa's graphics
drivers have by then loaded another LLVM, and triton crashes on finding that one's symbols before its own.
"""

import ctypes
import os
import sys
from importlib.util import find_spec
from pathlib import Path


def load_triton_apart() -> None:
    """Load triton's library, if it is installed, so that it prefers its own symbols."""
    if sys.platform == "linux" and (spec := find_spec("triton")) and spec.origin:
        for library in Path(spec.origin).parent.glob("_C/libtriton*.so"):
            ctypes.CDLL(str(library), os.RTLD_DEEPBIND)
