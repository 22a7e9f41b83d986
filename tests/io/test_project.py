import json
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from napari_fewshot import FewShotError, Segmenter
from napari_fewshot.io import project
from napari_fewshot.labels import ClassStyle
from napari_fewshot.samples import cells

DATA = Path(__file__).resolve().parents[1] / "data"
FORMAT_1 = DATA / "format-1.fewshot"


@pytest.mark.own_encoders
def test_a_loaded_project_predicts_the_same_and_learns_on(support, query, strokes, tmp_path):
    model = Segmenter(device="cpu", seed=3, threshold=0.6)
    model.add_support(support[0].astype(">u2"), support[1], name="whole")
    model.add_support(query[0].T / 7, query[1].T, strokes(query[1].T), name="strokes")
    model.styles[1] = ClassStyle("Kerne ü", "#123456")
    model.fine_tune(steps=2)
    model.save(tmp_path / "a.fewshot")
    loaded = Segmenter.load(tmp_path / "a.fewshot", device="cpu")
    assert (loaded.supports, loaded.styles, loaded.is_fine_tuned) == (model.supports, model.styles, True)
    for _ in range(2):
        first, second = model.predict(query[0]), loaded.predict(query[0])
        for name in ("labels", "probability", "gp_variance", "error_risk"):
            np.testing.assert_array_equal(getattr(first, name), getattr(second, name))
        for own in (model, loaded):
            own.add_support(*query, name="strokes")


def test_what_could_not_be_opened_is_not_written(model, tmp_path):
    model.styles[1] = ClassStyle("Nuclei", "red")
    with pytest.raises(FewShotError, match="classes 1 colour is 'red'"):
        model.save(tmp_path / "a.fewshot")
    assert not any(tmp_path.iterdir())


def test_format_1_opens_whole(tmp_path, iou):
    document = project.read(FORMAT_1)
    assert document.classes == {1: ClassStyle("Nuclei", "#ffb000"), 2: ClassStyle("Rods", "#00c8ff")}
    assert document.options.model_dump() == {
        "mode": "planes", "seed": 7, "align": False, "threshold": 0.45, "split": False, "min_size": 9, "by_plane": True
    }  # fmt: skip
    whole, strokes, scan = document.examples
    image, labels = cells(planes=2, size=96)
    np.testing.assert_array_equal(whole.pixels[0], image[0])
    np.testing.assert_array_equal(whole.labels, labels[0])
    assert (whole.objects.max(), whole.pixel_size.along("YX")) == (3, ((0.5, 0.25), "um"))
    assert (strokes.index, strokes.is_complete, strokes.enabled) == ((1,), False, False)
    assert (scan.mode, scan.geometry.is_scan, scan.geometry.spacing.tolist()) == ("volume", True, [3, 2, 1])
    model = Segmenter.load(FORMAT_1)
    assert iou(model.predict(image[1]).labels, labels[1]) > 0.8
    model.save(tmp_path / "again.fewshot")
    assert len(project.read(tmp_path / "again.fewshot").examples) == 3


@pytest.mark.parametrize("mode", ["planes", "volume"])
def test_format_1_networks_still_fit(mode):
    """Real ones are too large to keep here, so this has the names and shapes of their tensors."""
    shapes = json.loads((DATA / "format-1-networks.json").read_text())[mode]
    model = Segmenter(mode, device="cpu")
    model.network = project.Weights((1, 2), 1, 5, {name: np.ones(shape, np.float32) for name, shape in shapes.items()})
    assert all((tensor == 1).all() for tensor in model.network.tensors.values())
    with pytest.raises(FewShotError, match="do not fit"):
        model.network = replace(model.network, classes=(1,))


def rewritten(path, change):
    with safe_open(FORMAT_1, "np") as file:
        manifest, tensors = json.loads(file.metadata()["napari-fewshot"]), {k: file.get_tensor(k) for k in file.keys()}  # noqa: SIM118
    change(manifest, tensors)
    text = json.dumps(manifest)
    save_file(tensors, path, {"napari-fewshot": text, "sha256": project._checksum(text, tensors)})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_bytes(FORMAT_1.read_bytes()[:-9]), "cut short"),
        (lambda path: path.write_bytes(FORMAT_1.read_bytes()[:300]), "cut short"),
        (lambda path: path.write_bytes(FORMAT_1.read_bytes()[:-1] + b"\x55"), "checksum"),
        (lambda path: path.write_bytes(b""), "not a .fewshot file"),
        (lambda path: path.write_bytes(b"\x80\x04cos\nsystem\n" * 9), "not a .fewshot file"),
        (lambda path: path.write_bytes((2**60).to_bytes(8, "little") + b"{}"), "not a .fewshot file"),
        (lambda path: save_file({"a": np.zeros(1)}, path), "not a .fewshot file"),
        (lambda path: rewritten(path, lambda text, _: text.update(format=2, supports=0)), "newer"),
        (lambda path: rewritten(path, lambda _, arrays: arrays.pop("supports/0/labels")), "do not fit"),
        (lambda path: rewritten(path, lambda _, own: own.update({"supports/0/pixels": np.ones((1, 2, 2))})), "not fit"),
        (
            lambda path: rewritten(
                path, lambda text, _: text.update(networks={"planes": {"classes": [1], "channels": 10**9, "steps": 1}})
            ),
            "do not fit",
        ),
        (lambda path: None, "could not be read"),
    ],
)
def test_bad_files_are_refused_with_their_cause(tmp_path, make, message):
    make(tmp_path / "bad.fewshot")
    with pytest.raises(FewShotError, match=message):
        Segmenter.load(tmp_path / "bad.fewshot")


def test_names_in_a_file_are_never_paths(tmp_path, monkeypatch):
    def change(manifest, tensors):
        manifest["supports"][0]["name"] = "../escaped"
        tensors["../escaped"] = np.zeros(1)

    (tmp_path / "inner").mkdir()
    monkeypatch.chdir(tmp_path / "inner")
    rewritten("a.fewshot", change)
    assert Segmenter.load("a.fewshot").supports == ("../escaped",)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.fewshot", "inner"]


@pytest.mark.skipif(sys.platform == "win32", reason="it limits the size of files with setrlimit")
@pytest.mark.parametrize("fate", ["kill", "full disk"])
def test_a_save_that_stops_halfway_leaves_the_old_file(tmp_path, fate):
    path = tmp_path / "a.fewshot"
    path.write_bytes(FORMAT_1.read_bytes())
    # Past the limit, a write kills the process with SIGXFSZ or, if that is ignored, fails as on a full disk.
    script = f"""
import resource, signal, sys, pathlib
from napari_fewshot.io import project
document = project.read(path := pathlib.Path(sys.argv[1]))
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if fate == "kill" else "SIG_IGN"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
project.write(path, document)
"""
    run = subprocess.run([sys.executable, "-B", "-c", script, path], capture_output=True, text=True, check=False)
    if fate == "kill":
        assert run.returncode == -signal.SIGXFSZ
        assert [own.stat().st_size for own in tmp_path.glob(".partial-*/*")] == [20_000]
    else:
        assert "a.fewshot could not be written" in run.stderr
        assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == FORMAT_1.read_bytes()
