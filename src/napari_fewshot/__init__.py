"""Few-shot segmentation of microscopy images and MR volumes, for napari and for scripts."""

import os

import lazy_loader

# As NumPy does unasked, let torch use large memory pages on Linux. That saves up to a tenth of the time.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# The names in __init__.pyi load on first use, so that opening the panel does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
