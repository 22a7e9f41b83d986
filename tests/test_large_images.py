"""Large images, with the limits lowered so that small ones count as large."""

import csv
import os
import threading

import numpy as np
import psutil
import pytest
import tifffile
import torch
from distributed import Client, LocalCluster
from scipy.ndimage import gaussian_filter

from napari_fewshot import FewShotError, Outputs, ResultsFolder, Segmenter
from napari_fewshot.features.encoders import FrozenEncoders
from napari_fewshot.image import Image
from napari_fewshot.io import read_image, read_labels
from napari_fewshot.io.manifest import Options
from napari_fewshot.measure.objects import objects_in
from napari_fewshot.measure.splitting import Rules
from napari_fewshot.planes.features import TileFeatures
from napari_fewshot.samples import cells


@pytest.fixture(scope="module")
def slide():
    return tuple(part[0, :, :430] for part in cells(planes=1, size=470, seed=3))


@pytest.fixture
def small_limits(monkeypatch):
    for name, value in {"image.LARGE_PLANE": 300**2, "io.tiff.LARGE_PLANE": 300**2, "image._PATCH": 48}.items():
        monkeypatch.setattr(f"napari_fewshot.{name}", value)
    monkeypatch.setattr("napari_fewshot.planes.plane.TILE", 288)
    monkeypatch.setattr("napari_fewshot.measure.pieces.SIDES", {2: 100, 3: 16})


class Watched:
    """An array that tells the most that was read of it at once."""

    def __init__(self, data):
        self.data, self.shape, self.dtype, self.most = data, data.shape, data.dtype, 0

    def __getitem__(self, key):
        self.most = max(self.most, self.data[key].size)
        return self.data[key]


def test_streamed_equals_whole(model, slide, tmp_path, iou, request):
    whole = model.predict(slide[0])
    request.getfixturevalue("small_limits")
    tifffile.imwrite(
        tmp_path / "s.tif",
        slide[0],
        tile=(64, 64),
        compression="lzw",
        metadata={"PhysicalSizeX": 2, "PhysicalSizeY": 2},
        ome=True,
    )
    assert not isinstance(read_image(tmp_path / "s.tif").data, np.ndarray)
    (step,) = ResultsFolder(out := tmp_path / "out").run(model, [tmp_path / "s.tif"], Outputs(maps=True, objects=True))
    assert (step.error, step.result) == (None, None)
    with tifffile.TiffFile(out / "s_labels.tif") as file:
        assert file.pages[0].is_tiled
        labels = file.asarray()
    assert iou(labels, whole.labels) > 0.98  # these tiles are mostly border
    assert read_image(out / "s_labels.tif").pixel_size.sides == {"Y": 2, "X": 2}
    for axis in (0, 1):
        steps = np.abs(np.diff(tifffile.imread(out / "s_gp_variance.tif") - whole.gp_variance, axis=axis)).mean(
            1 - axis
        )
        assert steps.max() < np.abs(np.diff(whole.gp_variance, axis=axis)).mean()
    assert read_image(out / "s_probability.tif").channel_names == ("Class 1", "Class 2")
    with (out / "s_objects.csv").open(encoding="utf-8-sig") as file:
        assert len(list(csv.DictReader(file))) == pytest.approx(len(whole.objects()), abs=2)
    assert step.entry.doubt == pytest.approx(whole.doubt, rel=0.2)
    model.predict_to(watched := Watched(slide[0]), tmp_path / "l.ome.zarr")
    assert watched.most <= 288**2
    np.testing.assert_array_equal(read_labels(tmp_path / "l.ome.zarr").data, labels)
    np.testing.assert_array_equal(model.predict(slide[0]).labels, labels)
    assert not list(tmp_path.rglob(".partial*"))
    with pytest.raises(FewShotError, match="overwrite"):
        model.predict_to(tmp_path / "s.tif", tmp_path / "s.tif")


def test_tiles_of_the_real_size_equal_a_single_pass(model, slide, iou, monkeypatch):
    monkeypatch.setattr("napari_fewshot.planes.instant.InstantModel.quick", None)
    strip = np.hstack(np.split(slide[0][:384], 3))
    tiled = model.predict(strip)
    monkeypatch.setattr("napari_fewshot.planes.plane.TILE", 2048)
    whole = model.predict(strip)
    assert iou(tiled.labels, whole.labels) > 0.99
    steps = np.abs(np.diff(tiled.gp_variance - whole.gp_variance)).mean(0)
    assert 0 < steps.max() < np.abs(np.diff(whole.gp_variance)).mean()


@pytest.mark.parametrize("is_stack", [False, True])
def test_objects_that_cross_blocks_are_counted_once(small_limits, is_stack):
    pixels = gaussian_filter(np.random.default_rng(0).random((40, 60, 60) if is_stack else (300, 330)), 2)
    labels = np.digitize(pixels, np.percentile(pixels, (92, 99.5)))
    labels[..., 3, :] = 1  # longer than any margin
    arguments = labels, Image(pixels, "ZYX"[-labels.ndim :]), Rules(), {}, Options(mode="planes")
    whole, cut = objects_in(*arguments), objects_in(*arguments, ids=np.zeros(labels.shape, np.int32))
    assert len(cut) == len(whole) == len(np.unique(cut.ids * 1000 + whole.ids)) - 1 > 2
    assert cut.dropped == whole.dropped
    assert len(whole) > len(objects_in(*arguments[:-1], Options(mode="planes", split=False)))
    for name in list(whole.table)[3:]:
        np.testing.assert_allclose(sorted(cut.table[name]), sorted(whole.table[name]))


def test_a_large_support_keeps_only_its_painted_parts(slide, small_limits, monkeypatch, tmp_path, iou):
    monkeypatch.setattr("napari_fewshot.examples._PART", 160)
    known, model = np.zeros(slide[1].shape, bool), Segmenter(device="cpu")
    known[170:310, 10:310] = True
    model.add_support(watched := Watched(slide[0]), slide[1], known)
    model.save(tmp_path / "p.fewshot")
    assert (len(model.document.examples), watched.most) == (2, 160**2)
    labels = model.predict(slide[0][:250, :250]).labels
    assert iou(labels, slide[1][:250, :250]) > 0.8
    np.testing.assert_array_equal(Segmenter.load(tmp_path / "p.fewshot").predict(slide[0][:250, :250]).labels, labels)


def test_out_of_gpu_memory_smaller_tiles_are_tried(model, slide, monkeypatch, iou):
    whole, levels, room = model.predict(slide[0]).labels, FrozenEncoders.levels, [256]

    def short_of_memory(self, pixels, *others):
        if max(pixels.shape) > room[0]:
            raise torch.OutOfMemoryError
        return levels(self, pixels, *others)

    monkeypatch.setattr(FrozenEncoders, "levels", short_of_memory)
    assert iou(model.predict(slide[0][::-1]).labels[::-1], whole) > 0.93
    room[0] = 16
    with pytest.raises(FewShotError, match="too little free memory"):
        model.predict(slide[0][:, ::-1])


def test_what_memory_cannot_hold_is_refused_at_once(model):
    with pytest.raises(FewShotError, match="use predict_to"):
        model.predict(np.broadcast_to(np.uint8(0), (10**6, 10**6)))


def run(model, folder, out, **options):
    steps = ResultsFolder(folder / out).run(model, [folder / "*.tif"], Outputs(objects=True), **options)
    return {step.image.name: step.error for step in steps}


def test_a_cluster_does_files_and_blocks_with_a_model_per_worker(model, slide, small_limits, tmp_path, monkeypatch):
    for name, image in {"a": slide[0][:90, :90], "b": slide[0][90:200, :90], "large": slide[0]}.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", image)
    (tmp_path / "bad.tif").touch()
    alone, loads, start = run(model, tmp_path, "alone"), [], TileFeatures.__init__
    monkeypatch.setattr(TileFeatures, "__init__", lambda *own: loads.append(threading.get_ident()) or start(*own))
    with LocalCluster(
        n_workers=2, threads_per_worker=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        assert run(model, tmp_path, "shared", scheduler=cluster.scheduler_address) == alone
    assert len(loads) == len(set(loads)) == 2
    assert [name for name, error in alone.items() if error] == ["bad.tif"]
    for path in (tmp_path / "alone").glob("[!.]*"):
        is_same = np.array_equal if path.suffix == ".tif" else str.__eq__
        assert is_same(
            *(
                (tifffile.imread(own) if own.suffix == ".tif" else own.read_text())
                for own in (path, tmp_path / "shared" / path.name)
            )
        )


def test_a_worker_that_is_killed_loses_nothing(model, slide, tmp_path):
    for number in range(6):
        tifffile.imwrite(tmp_path / f"{number}.tif", slide[0][60 * number :][:96, :96])
    run(model, tmp_path, "alone")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        (first,) = client.run(os.getpid).values()
        steps = ResultsFolder(tmp_path / "shared").run(model, [tmp_path / "*.tif"], scheduler=cluster.scheduler_address)
        assert next(steps).entry
        psutil.Process(first).kill()
        assert len(list((tmp_path / "shared").glob("*.tif"))) < 6
        assert [step.error for step in steps] == [None] * 5
        assert first not in client.run(os.getpid).values()
    for path in (tmp_path / "alone").glob("*_labels.tif"):
        np.testing.assert_array_equal(tifffile.imread(tmp_path / "shared" / path.name), tifffile.imread(path))
