"""Few-shot segmentation of microscopy images and MR volumes, for napari and for scripts."""

import lazy_loader

# The names in __init__.pyi load on first use, so that opening the panel does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
