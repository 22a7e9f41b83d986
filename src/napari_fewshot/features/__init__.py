"""Pretrained encoders, their weights, and the features that they compute."""
