import struct
import sys

import numpy as np
import PIL.Image
import pytest
import tifffile

from napari_fewshot import FewShotError
from napari_fewshot.image import Image
from napari_fewshot.io import pictures, read_image, write
from napari_fewshot.labels import Mask
from napari_fewshot.pixel_size import PixelSize

GREY = np.random.default_rng(0).integers(0, 255, (20, 30), dtype=np.uint8)
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])
MASK = GREY % 3


def read_labels(path):
    return pictures.read_labels(path).data


def write_array(path, data, axes):
    write(path, Mask(data), axes)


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
    for colours, ids in [
        ([[0, 0, 0], [255, 128, 0], [0, 0, 255]], [0, 255 + 128 * 256, 255 * 256**2]),
        ([[255, 255, 255], [255, 0, 0], [0, 255, 0]], [0, 255, 255 * 256]),
        ([[9, 9, 9, 0], [1, 0, 0, 255], [2, 0, 0, 255]], [0, 1, 2]),
    ]:
        PIL.Image.fromarray(np.array(colours, np.uint8)[MASK]).save(path)
        np.testing.assert_array_equal(read_labels(path), np.array(ids)[MASK])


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


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"imagej": True}, {"ome": True}, {"tile": (16, 16)}])
def test_a_stack_that_is_cut_anywhere_is_whole_or_refused(tmp_path, options):
    stack, path, refused = np.stack([GREY] * 6), tmp_path / "a.tif", 0
    tifffile.imwrite(path, stack, **options, metadata={"axes": "ZYX"})
    content = path.read_bytes()
    for kept in range(8, len(content), 131):
        path.write_bytes(content[:kept])
        try:
            np.testing.assert_array_equal(read_image(path).data, stack)
        except FewShotError:
            refused += 1
    assert refused > 10


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"tile": (16, 16)}])
def test_a_header_that_claims_terabytes_is_refused(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", GREY, metadata=None, **options)
    with tifffile.TiffFile(path) as file:
        places = [file.pages[0].tags[name].valueoffset for name in ("ImageWidth", "ImageLength")]
    with path.open("rb+") as file:
        for place in places:
            file.seek(place)
            file.write(struct.pack("<I", 1_000_000))
    with pytest.raises(FewShotError, match=r"a\.tif.*(cut short|too small)"):
        read_image(path)


@pytest.mark.parametrize("shape", [(3, 20, 30), (5, 2, 20, 30)])
def test_axes_that_are_truly_ambiguous_are_asked_for(tmp_path, shape):
    data = np.random.default_rng(0).random(shape)
    planar = {"photometric": "rgb", "planarconfig": "separate"}
    tifffile.imwrite(path := tmp_path / "a.tif", data, **planar if len(shape) == 3 else {})
    with pytest.raises(FewShotError, match="--axes"):
        read_image(path)
    assert read_image(path, "TZYX"[-len(shape) :]).stack_shape == shape[:-2]


@pytest.mark.parametrize(("name", "dialect"), [("a.tif", "imagej"), ("a.tif", "ome"), ("a.ome.zarr", "ome")])
def test_axes_names_and_pixel_size_are_written_back(tmp_path, name, dialect):
    data, size = np.random.default_rng(0).random((3, 2, 8, 9), np.float32), {"Z": 2.0, "Y": 0.25, "X": 0.5}
    for _ in range(2):  # the second replaces the first
        pictures.write(
            tmp_path / name, Image(data, "ZCYX", False, None, PixelSize(size, "um"), ("DAPI", "Äctin"), dialect)
        )
    image = read_image(tmp_path / name)
    assert (image.axes, image.channel_names, image.dialect) == ("ZCYX", ("DAPI", "Äctin"), dialect)
    assert image.pixel_size == PixelSize(size, "um")
    np.testing.assert_array_equal(image.data[...], data)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_folder_that_is_no_zarr_image_is_not_replaced(tmp_path):
    (tmp_path / "a.zarr/thesis").mkdir(parents=True)
    with pytest.raises(FewShotError, match="not replaced"):
        write_array(tmp_path / "a.zarr", MASK, "YX")


def test_sixteen_bit_colour_keeps_its_depth(tmp_path):
    import imagecodecs

    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(COLOUR.astype(np.uint16) * 3))
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").data, COLOUR.astype(np.uint16) * 3)


def test_a_microscopes_file_names_the_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "bioio", None)
    (tmp_path / "a.czi").touch()
    with pytest.raises(FewShotError, match=r"\[formats\]"):
        read_image(tmp_path / "a.czi")
