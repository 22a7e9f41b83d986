"""Pretrained encoders, their weights, and the features that they compute."""

from napari_fewshot.features.triton_guard import load_triton_apart

load_triton_apart()
