import pytest
import torch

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
