"""Segmentation losses that leave out unknown pixels."""

import torch
from torch import Tensor


def cross_entropy_and_dice(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Both losses for `logits` (B, L, ...) and `labels` (B, ...), in which a negative value is unknown.

    The soft Dice loss pools the batch, and averages over classes other than the background.
    """
    positions = torch.arange(logits.shape[1], device=labels.device, dtype=labels.dtype)
    labels = labels.flatten(1)[:, None]
    truth, known = (labels == positions[:, None]).float(), (labels >= 0).float()
    log_probability = logits.flatten(2).contiguous().log_softmax(1)
    cross_entropy = -(log_probability * truth).sum() / known.sum().clamp(min=1)
    predicted, truth = log_probability[:, 1:].exp() * known, truth[:, 1:]
    dice = (2 * (predicted * truth).sum((0, 2)) + 1) / (predicted.sum((0, 2)) + truth.sum((0, 2)) + 1)
    return cross_entropy, 1 - dice.mean()
