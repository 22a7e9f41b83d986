"""Bringing planes of any type and exposure to one intensity scale."""

from dataclasses import astuple, dataclass

import numpy as np

_PERCENTILES = (0.5, 50, 99.8)
_SAMPLE_PIXELS = 100_000
_CLIP = (-0.25, 1.25)
# A plane counts as nearly empty once its range, in units of its noise, falls below this share of the supports'.
_EMPTY_SHARE = 0.25
_BEST_CLARITY = 100
_STAIN_SHARE = 0.2
_FAULTY_SHARE, _HOT = 0.05, 2  # of the pixels, and in ranges from a pixel to the next
_NEIGHBOURS = np.delete(np.indices((3, 3)).reshape(2, -1, 1), 4, 1)


@dataclass(frozen=True)
class Contrast:
    """A channel's robust range, its median, and the typical step between neighbouring pixels."""

    low: float
    median: float
    high: float
    noise: float

    @classmethod
    def of(cls, channel: np.ndarray) -> "Contrast":
        step = max(1, int((channel.size / _SAMPLE_PIXELS) ** 0.5))
        sample = channel[::step, ::step].astype(np.float64)
        beside = channel[::step, 1::step].astype(np.float64)
        with np.errstate(invalid="ignore"):
            steps = np.abs(sample[:, : beside.shape[1]] - beside)
        if not (is_sound := np.isfinite(sample)).any():
            return cls(0, 0, 0, 0)
        low, median, high = _percentiles(sample[is_sound])
        if high > low and (is_hot := steps > _HOT * (high - low)).any():
            is_sound[:, : beside.shape[1]] &= ~is_hot
            low, median, high = _percentiles(sample[is_sound]) if is_sound.any() else (low, median, high)
        steps = steps[np.isfinite(steps)]
        if high == low:  # a few small objects on a flat ground
            finite = channel[np.isfinite(channel)]
            low, high = finite.min(), finite.max()
        noise = np.minimum(steps, float(high) - float(low)).mean() if steps.size else 0
        return cls(float(low), float(median), float(high), float(noise))

    @property
    def clarity(self) -> float:
        """The range in units of the noise, which neither gain nor offset changes."""
        return min(_BEST_CLARITY, (self.high - self.low) / self.noise) if self.noise else 0

    def window(self, reference: "Contrast") -> tuple[float, float]:
        """The value that becomes 0, and the span that becomes 1.

        That is the channel's own range, unless it holds little but noise. Then the noise is kept small,
        and moved to where the `reference` has its median, so that an empty field stays empty.
        """
        span = self.high - self.low
        least = _EMPTY_SHARE * reference.clarity * self.noise
        if span > 0 and span >= least:
            return self.low, span
        ground = (reference.median - reference.low) / ((reference.high - reference.low) or 1)
        least = least or 1
        return self.low - ground * (least - span), least


def _percentiles(values: np.ndarray) -> np.ndarray:
    """NumPy sorts sooner than it selects."""
    return np.sort(values)[[round(share / 100 * (len(values) - 1)) for share in _PERCENTILES]]


def windows(channels: list[Contrast], reference: list[Contrast]) -> tuple[tuple[float, float], ...]:
    """A window for each channel. The colours of a stain share one, which keeps their hue."""
    if is_stained(reference):
        return (_joined(channels).window(_joined(reference)),) * len(channels)
    return tuple(own.window(other) for own, other in zip(channels, reference, strict=True))


def is_stained(channels: list[Contrast]) -> bool:
    """Three channels in transmitted light: alike in range, and without the dark ground of fluorescence."""
    joined = _joined(channels)
    least = _STAIN_SHARE * (joined.high - joined.low)
    return len(channels) == 3 and all(c.high - c.low > least and c.median - joined.low > least for c in channels)


def _joined(channels: list[Contrast]) -> Contrast:
    low, median, high, noise = np.array([astuple(channel) for channel in channels]).T
    return Contrast(low.min(), median.mean(), high.max(), noise.mean())


def rescale(plane: np.ndarray, limits: tuple[tuple[float, float], ...], fill: list[float]) -> np.ndarray:
    """Apply a window to each channel of (C, H, W), and mend faulty pixels. Wide holes get the channel's `fill`."""
    result = np.empty(plane.shape, np.float32)
    for out, channel, (low, span), value in zip(result, plane, limits, fill, strict=True):
        with np.errstate(over="ignore", invalid="ignore"):
            out[:] = (channel - np.float64(low)) / span
            _mend(out, (value - low) / span)
        np.clip(out, *_CLIP, out=out)
    return result


def _mend(scaled: np.ndarray, fill: float) -> None:
    """Give the median of its neighbours to a pixel that is no number, or a whole range beyond all of them."""
    if not (odd := ~((scaled > _CLIP[0]) & (scaled < _CLIP[1]))).any():
        return
    rows, columns = np.nonzero(odd)
    own = scaled[rows, columns]
    scaled[rows, columns] = np.where(np.isfinite(own), own, fill)
    if len(own) <= _FAULTY_SHARE * scaled.size:
        around = np.pad(scaled, 1, "reflect")[rows + _NEIGHBOURS[0], columns + _NEIGHBOURS[1]]
        faulty = ~((own < around.max(0) + 1) & (own > around.min(0) - 1))
        scaled[rows[faulty], columns[faulty]] = np.median(around[:, faulty], 0)
