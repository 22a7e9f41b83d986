"""Pretrained encoders, their weights, and the features that they compute."""

from napari_fewshot.libraries import load_triton_apart

load_triton_apart()
