import numpy as np
import pytest
import torch

from napari_fewshot.features.encoders import OVERLAP, WINDOW
from napari_fewshot.image import Image
from napari_fewshot.planes.plane import TILE, Plane, Reference, ScaledPlane
from napari_fewshot.tiles import blend, cut


@pytest.mark.parametrize("shape", [(16, 16), (128, 144), (400, 16), (528, 1008)])
def test_tiles_cover_the_plane_and_blend_back_to_it(shape):
    plane = torch.rand(2, *shape)
    tiles = cut(shape, 128, 32, step=16)
    assert all(span.stop - span.start <= 128 and span.start % 16 == 0 for tile in tiles for span in tile)
    torch.testing.assert_close(blend(lambda tile: plane[:, tile[0], tile[1]], tiles, 32), plane)


def test_tiles_that_disagree_meet_without_a_step():
    tiles = cut((16, 224), 128, 32)
    line = blend(lambda tile: torch.full((1, 16, 128), float(tile[1].start > 0)), tiles, 32)[0, 0]
    assert (line[0], line[-1]) == (0, 1)
    assert line.diff().abs().max() < 2 / 32


def test_a_planes_tiles_have_the_transformers_windows_of_the_whole_plane():
    for width in range(1000, 5000, 48):
        plane = Plane(Image(np.zeros((1, width), np.uint8), "YX"))
        tiles = [columns for _, columns in ScaledPlane(plane, Reference.of([plane]), TILE).tiles]
        assert max(own.stop - own.start for own in tiles) <= TILE
        assert [one for own in tiles for one in windows(own.start, own.stop)] == windows(0, tiles[-1].stop)


def windows(start, stop):
    return [(start + own.start, start + own.stop) for _, own in cut((16, stop - start), WINDOW, OVERLAP, 16)]
