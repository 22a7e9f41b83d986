"""Letting scores spread within patches of one intensity, so that a structure is not cut off halfway."""

from torch import Tensor

from napari_fewshot.volumes.features import Region

_ROUNDS, _EDGE, _ANCHOR = 15, 0.25, 0.1


def along_edges(region: Region, scores: Tensor) -> Tensor:
    """Diffuse `scores` on the region's fine grid, but not across its edges. A sure cell keeps being pulled back."""
    spacing = region.fine.spacing
    intensity = region.fine.blur(region.levels["intensity"], 0.6 * float(spacing[1]))
    links = [
        (-(intensity.diff(dim=axis) / _EDGE).square().sum(-1, keepdim=True)).exp() * float(spacing.min() / step) / 6
        for axis, step in enumerate(spacing)
    ]
    anchors, current = _ANCHOR * scores.topk(2).values.diff().abs().clamp(0.05, 1), scores
    for _ in range(_ROUNDS):
        following = current.lerp(scores, anchors)
        for axis, link in enumerate(links):
            flow = link * current.diff(dim=axis)
            following.narrow(axis, 0, flow.shape[axis]).add_(flow)
            following.narrow(axis, 1, flow.shape[axis]).sub_(flow)
        current = following
    return current
