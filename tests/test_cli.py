import re
import sys
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile

from napari_fewshot import Segmenter
from napari_fewshot.cli import main
from napari_fewshot.labels import BACKGROUND_STROKE
from napari_fewshot.samples import cells


@pytest.fixture
def fewshot(tmp_path, monkeypatch, support, query):
    """Run the command in a folder that holds s.tif, m.png and q.png, and return its exit code or message."""
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("s.tif", support[0])
    PIL.Image.fromarray(support[1]).save("m.png")
    PIL.Image.fromarray(query[0]).save("q.png")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["fewshot", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    return run


def test_segment_writes_what_python_returns(fewshot, model, query):
    stack = cells(planes=3, size=64)[0]
    tifffile.imwrite("z.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    assert fewshot("segment q.png z.tif --support s.tif m.png --maps --device cpu --out a/b") == 0
    expected = model.predict(query[0])
    for name in ("labels", "gp_mean", "gp_variance", "probability"):
        np.testing.assert_array_equal(tifffile.imread(f"a/b/q_{name}.tif"), getattr(expected, name))
    np.testing.assert_array_equal(tifffile.imread("a/b/z_labels.tif"), model.predict(stack).labels)


def test_segment_fine_tunes_on_several_supports(fewshot, model, support, query):
    assert (
        fewshot("segment q.png --support s.tif m.png --support s.tif m.png --steps 3 --png --device cpu --out o") == 0
    )
    model.add_support(*support)
    model.fine_tune(steps=3)
    np.testing.assert_array_equal(PIL.Image.open("o/q_labels.png"), model.predict(query[0]).labels)


@pytest.mark.parametrize(("value", "option"), [(BACKGROUND_STROKE, ""), (9, "--background 9")])
def test_a_saved_paint_layer_is_read_as_scribbles(fewshot, model, support, query, strokes, value, option):
    known = strokes(support[1])
    tifffile.imwrite("paint.tif", np.where(support[1], support[1], value) * known)
    assert fewshot(f"segment q.png --support s.tif paint.tif {option} --device cpu --out o") == 0
    model.add_support(*support, known, "first")
    np.testing.assert_array_equal(tifffile.imread("o/q_labels.tif"), model.predict(query[0]).labels)


def test_object_ids_are_refused_or_taken_as_one_class(fewshot, model, support, query):
    ids = (support[1] > 0) * np.random.default_rng(0).integers(1, 300, support[1].shape)
    tifffile.imwrite("ids.tif", ids.astype(np.uint16))
    assert "ids of single objects" in fewshot("segment q.png --support s.tif ids.tif --out o")
    assert fewshot("segment q.png --support s.tif ids.tif --one-class --device cpu --out o") == 0
    model.add_support(support[0], support[1] > 0, name="first")
    np.testing.assert_array_equal(tifffile.imread("o/q_labels.tif"), model.predict(query[0]).labels)


def test_a_bad_query_does_not_stop_the_others(fewshot, tmp_path, capsys):
    (tmp_path / "bad.tif").write_text("no image")
    assert (
        fewshot("segment bad.tif q.png --support s.tif m.png --out o")
        == "1 of 2 images could not be segmented: bad.tif."
    )
    assert "bad.tif could not be read" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "o").glob("[!.]*")] == ["q_labels.tif"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("segment none.tif --support s.tif m.png --out o", "none.tif is not a file"),
        ("segment q.png --support q.png m.png --out o", "labels in m.png have shape"),
        ("segment q.png q.tif --support s.tif m.png --out o", "overwrite each other"),
        ("segment s.tif --support s.tif s_labels.tif --out .", "overwrite the input s_labels.tif"),
        ("segment q.png --support s.tif m.png --out q.png/o", "cannot be written"),
        ("segment q.png --support s.tif m.png --out o --device tpu", "no device 'tpu'"),
        ("segment q.png --out o", "nothing to learn from"),
        ("segment q.png --model s.tif --out o", "not a .fewshot file"),
        ("learn --support s.tif m.png --out s.tif", "must end in .fewshot"),
        ("measure s.tif m.png --out s.tif", "must end in .csv"),
        ("review .", "holds no results"),
    ],
)
def test_mistakes_get_one_sentence(fewshot, tmp_path, line, message):
    (tmp_path / "q.tif").touch()
    (tmp_path / "s_labels.tif").touch()
    assert message in fewshot(line)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_without_a_display_the_demo_writes_a_picture(fewshot, monkeypatch, capsys):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    assert "no display" in fewshot("gui")
    assert fewshot("demo") == 0
    assert "(IoU 0.9" in capsys.readouterr().out
    assert PIL.Image.open("demo.png").size == (768, 384)
    assert fewshot("demo --out demo.tif") == 0
    assert PIL.Image.open("demo.tif").mode == "RGB"


def test_scans_select_volume_mode_and_keep_their_format(fewshot, patients, capsys, dice):
    (image, labels), (query, truth) = patients
    sitk.WriteImage(sitk.ReadImage(query), "q.nrrd")
    assert fewshot(f"segment {query} --support {image} {labels} --maps --out out") == 0
    assert fewshot(f"segment q.nrrd --support {image} {labels} --no-align --out out") == 0
    saved, expected = nibabel.load("out/p1_labels.nii.gz"), nibabel.load(truth)
    np.testing.assert_allclose(saved.affine, expected.affine, atol=1e-3)
    assert dice(np.asarray(saved.dataobj), np.asarray(expected.dataobj)) > 0.85
    assert nibabel.load("out/p1_gp_mean.nii.gz").shape == (*saved.shape, 3)
    assert sitk.ReadImage("out/q_labels.nrrd").GetSize() == saved.shape
    assert re.search(r"alignment quality 0\.\d\d, Class 1 [\d.]+ mL", capsys.readouterr().err)


def test_the_stroke_value_is_a_class_among_its_neighbours(fewshot, support):
    PIL.Image.fromarray(np.array([0, 253, 254], np.uint8)[support[1]]).save("m.png")
    assert fewshot("segment q.png --support s.tif m.png --out out") == 0
    assert np.unique(tifffile.imread("out/q_labels.tif")).tolist() == [0, 253, 254]


def test_learn_segment_review_and_measure(fewshot, model, query, capsys):
    assert fewshot("learn --support s.tif m.png --threshold 0.6 --device cpu --out a.fewshot") == 0
    said = capsys.readouterr()
    assert re.match(r"IoU: Class 1 0\.9\d, Class 2 0\.\d\d \(3 regions", said.out)
    assert "patients" in said.err
    assert fewshot("suggest s.tif q.png --model a.fewshot") == 0
    assert re.fullmatch(r"q.png: y \d+-\d+, x \d+-\d+\n", capsys.readouterr().out)
    for _ in range(2):
        assert fewshot("segment q.png --model a.fewshot --objects --maps --device cpu --out o") == 0
    assert capsys.readouterr().err.count("already predicted") == 1
    model.threshold = 0.6
    expected = model.predict(query[0])
    expected.objects().save("python.csv")
    np.testing.assert_array_equal(tifffile.imread("o/q_error_risk.tif"), expected.error_risk)
    tifffile.imwrite("truth.tif", query[1])
    assert fewshot("measure q.png o/q_labels.tif --model a.fewshot --reference truth.tif --out again.csv") == 0
    assert Path("python.csv").read_bytes() == Path("o/q_objects.csv").read_bytes() == Path("again.csv").read_bytes()
    assert f"Class 2: IoU {expected.compare(query[1])[2].iou:.3f}" in capsys.readouterr().out
    assert fewshot("review o --accept q --model a.fewshot") == 0
    assert "\taccepted\tq\t" in capsys.readouterr().out
    assert len(Segmenter.load("a.fewshot").supports) == 2
