import numpy as np
import PIL.Image
import pytest
import tifffile

from napari_fewshot import FewShotError
from napari_fewshot.io.pictures import read_image, read_labels, write_array

GREY = np.random.default_rng(0).integers(0, 255, (20, 30), dtype=np.uint8)
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])
MASK = GREY % 3


@pytest.mark.parametrize("suffix", [".png", ".TIF"])
@pytest.mark.parametrize(
    ("pixels", "mode"), [(GREY, "L"), (GREY, "LA"), (GREY, "RGB"), (GREY, "RGBA"), (COLOUR, "RGBA")]
)
def test_pictures_as_people_save_them(tmp_path, pixels, mode, suffix):
    path = tmp_path / f"é 1{suffix}"
    PIL.Image.fromarray(pixels).convert(mode).save(path, compression="tiff_lzw")
    image = read_image(path)
    assert image.axes == "YXC"[: pixels.ndim]
    np.testing.assert_array_equal(image.data, pixels)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_masks_as_people_save_them(tmp_path, suffix):
    palette = PIL.Image.fromarray(MASK)
    palette.putpalette([9, 9, 9, 255, 0, 0, 0, 255, 0])
    plain = PIL.Image.fromarray(MASK)
    path = tmp_path / f"mask{suffix}"
    for picture, expected in [
        (palette, MASK),
        (plain.convert("RGBA"), MASK),
        (PIL.Image.fromarray(MASK > 0), MASK > 0),
    ]:
        picture.save(path)
        np.testing.assert_array_equal(read_labels(path), expected)
    for colours in ([[0, 0, 0], [255, 128, 0], [0, 0, 255]], [[0, 0, 0], [255, 0, 0], [0, 255, 0]]):
        PIL.Image.fromarray(np.array(colours, np.uint8)[MASK]).save(path)
        with pytest.raises(FewShotError, match="in colour"):
            read_labels(path)


@pytest.mark.parametrize(("shape", "axes"), [((3, 8, 9), "ZYX"), ((2, 4, 8, 3), "TZYX"), ((2, 8, 9), "CYX")])
def test_stacks_come_back_with_their_axes(tmp_path, shape, axes):
    data = np.random.default_rng(0).random(shape, np.float32)
    write_array(tmp_path / "a.tif", data, axes)
    image = read_image(tmp_path / "a.tif")
    assert image.axes == axes
    np.testing.assert_array_equal(image.data, data)


def test_a_stack_written_plane_by_plane_is_read_whole(tmp_path):
    for plane in (GREY, MASK):
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").data, [GREY, MASK])


def test_png_keeps_large_ids_and_refuses_stacks(tmp_path):
    write_array(tmp_path / "a.png", MASK.astype(np.uint16) * 300, "YX")
    assert read_labels(tmp_path / "a.png").max() == 600
    with pytest.raises(FewShotError, match=r"save this as \.tif"):
        write_array(tmp_path / "b.png", COLOUR, "ZYX")


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(path, *args, **options):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    write_array(tmp_path / "a.tif", MASK, "YX")
    monkeypatch.setattr(tifffile, "imwrite", full_disk)
    with pytest.raises(FewShotError, match="No space left"):
        write_array(tmp_path / "a.tif", GREY, "YX")
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]
    np.testing.assert_array_equal(read_labels(tmp_path / "a.tif"), MASK)


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
@pytest.mark.parametrize("kept", [0, 20, 400])
def test_a_cut_file_is_named(tmp_path, name, kept):
    write_array(tmp_path / name, GREY, "YX")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    with pytest.raises(FewShotError, match=f"{name} could not be read"):
        read_image(tmp_path / name)
