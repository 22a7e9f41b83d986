import numpy as np
from skimage import data

from napari_fewshot.contrast import Contrast, windows


def own_windows(channels):
    contrast = [Contrast.of(channel) for channel in channels]
    return windows(contrast, contrast)


def test_the_colours_of_a_stain_share_a_window():
    assert len(set(own_windows(np.moveaxis(data.immunohistochemistry(), -1, 0)))) == 1


def test_fluorescence_channels_are_scaled_apart(support):
    spans = [span for _, span in own_windows([support[0] * gain for gain in (1.0, 0.5, 0.01)])]
    np.testing.assert_allclose(np.array(spans) / spans[0], [1, 0.5, 0.01])
