"""Segmentation losses that leave out unknown pixels."""

import torch
import torch.nn.functional as F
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


def weighted_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Each label weighs the inverse of its share of the batch."""
    counts = torch.stack([(labels == position).sum() for position in range(logits.shape[1])])
    if not counts.any():
        return logits.sum() * 0
    return F.cross_entropy(logits, labels.long(), 1 / counts.clamp(min=1), ignore_index=-1)


def squared_dice(predicted: Tensor, truth: Tensor) -> Tensor:
    """The Dice loss of V-Net between two tables (..., classes), with squares below the line, averaged over classes."""
    predicted, truth = predicted.flatten(0, -2), truth.flatten(0, -2)
    return 1 - ((2 * (predicted * truth).sum(0) + 1e-5) / ((predicted.square() + truth.square()).sum(0) + 1e-5)).mean()
