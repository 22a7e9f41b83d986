import csv
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import tifffile

from napari_fewshot import FewShotError, Segmenter, meta_train
from napari_fewshot.io import project, read_image, read_labels, write
from napari_fewshot.labels import Mask

SMALL = {"width": 0.125, "patch": 64, "device": "cpu"}


def same_weights(*paths):
    first, second = (project.read(path).base.tensors for path in paths)
    return all(np.array_equal(first[name], second[name]) for name in first)


def test_a_gp_unet_base_learns_and_serves_new_supports(planes, tmp_path, support, query, iou):
    meta_train([planes], out := tmp_path / "base.fewshot", "gp-unet", steps=50, **SMALL)
    with (tmp_path / "base_log.csv").open(encoding="utf-8-sig") as file:
        losses = [float(row["loss"]) for row in csv.DictReader(file)]
    assert len(losses) == 50
    assert np.mean(losses[-5:]) < 0.8 * np.mean(losses[:5])
    assert {path.name for path in tmp_path.glob("base_*")} == {"base_log.csv", "base_curves.png"}
    model = Segmenter.load(out, device="cpu")
    model.add_support(support[0], support[1] > 0)
    result = model.predict(query[0][:201])
    assert iou(result.labels, query[1][:201] > 0) > 0.6
    assert result.gp_mean.shape == (1, 201, 208)
    assert 0 <= result.gp_variance.min() < result.gp_variance.max() <= 1
    model.add_support(*support, name="support 1")
    before = model.predict(query[0])
    model.fine_tune(steps=2)
    model.save(tmp_path / "tuned.fewshot")
    after, loaded = model.predict(query[0]), Segmenter.load(tmp_path / "tuned.fewshot", device="cpu")
    assert len(after.probability) == 2
    assert not np.array_equal(after.probability, before.probability)
    assert np.array_equal(loaded.predict(query[0]).probability, after.probability)
    loaded.discard_fine_tuning()
    assert np.array_equal(loaded.predict(query[0]).probability, before.probability)


def test_fine_tuning_starts_from_a_base_of_the_default_network(planes, tmp_path, support, query, iou):
    meta_train([planes], out := tmp_path / "base.fewshot", "default", steps=2, patch=64, device="cpu")
    model = Segmenter.load(out, device="cpu")
    model.add_support(support[0], support[1] > 0)
    assert iou(model.predict(query[0]).labels, query[1] > 0) > 0.85  # a base that fits badly has no say
    model.fine_tune(steps=1)
    assert model.network.tensors["decoder.stages.0.1.num_batches_tracked"] == 2 + 1


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGKILL")
def test_a_killed_run_resumes_exactly(planes, tmp_path):
    whole, killed = tmp_path / "whole.fewshot", tmp_path / "killed.fewshot"
    meta_train([planes], whole, "gp-unet", steps=6, **SMALL)
    script = f"""
import os, napari_fewshot
def kill(progress):
    if progress.stage == "step 5 of 6":
        os.kill(os.getpid(), 9)
napari_fewshot.meta_train([{str(planes)!r}], {str(killed)!r}, "gp-unet", steps=6, progress=kill, **{SMALL})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    with pytest.raises(FewShotError, match="other data or settings"):
        meta_train([planes], killed, "gp-unet", steps=6, seed=1, **SMALL)
    meta_train([planes], killed, "gp-unet", steps=6, progress=(heard := []).append, **SMALL)
    assert [own.stage for own in heard if own.loss] == [f"step {step} of 6" for step in (4, 5, 6)]
    assert same_weights(whole, killed)


def test_two_processes_share_the_work(scans, tmp_path):
    """Instance norm, unlike batch norm, lets one process repeat what two have done."""
    start = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    line = (
        "-m napari_fewshot meta-train scans --recipe prototypes --width 0.125 --steps 3 --device cpu --out two.fewshot"
    )
    local = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    done = subprocess.run([*start, *line.split()], cwd=tmp_path, env=local, capture_output=True, text=True)
    assert done.stdout.count("Saved") == 1, done.stderr
    distances = []
    for batch in (2, 1):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("napari_fewshot.recipes.volume_course.VolumeCourse.batch", batch)
            meta_train([scans], tmp_path / "one.fewshot", "prototypes", width=0.125, steps=3, device="cpu")
        one, two = (project.read(tmp_path / f"{name}.fewshot").base.tensors for name in ("one", "two"))
        distances.append(np.median(np.concatenate([abs(one[name] - two[name]).ravel() for name in one])))
    assert distances[0] < distances[1] / 5


def test_novel_classes_and_held_out_institutions_never_reach_training(scans, tmp_path):
    def trained(name):
        meta_train(
            [scans], tmp_path / name, "prototypes", steps=3, width=0.125, novel=[2], hold_out=["C"], device="cpu"
        )
        return tmp_path / name

    first = trained("first.fewshot")
    for path in (scans / "labels").iterdir():
        mask = read_labels(path)
        labels = np.where(mask.data == 2, 0, mask.data)
        labels[:2, :5] = 2
        write(path, Mask(labels[::-1] if path.name.startswith("C") else labels, mask.geometry), "ZYX")
    image = read_image(scans / "images/C_1.nii.gz")
    write(scans / "images/C_1.nii.gz", Mask(-image.data, image.geometry), "ZYX")
    assert same_weights(first, trained("second.fewshot"))
    write(scans / "labels/A_1.nii.gz", Mask(labels[::-1], mask.geometry), "ZYX")
    write(scans / "labels/B_1.nii.gz", Mask(labels[::-1], mask.geometry), "ZYX")
    assert not same_weights(first, trained("third.fewshot"))


@pytest.mark.parametrize(
    "settings", [{"variant": "3d", "all_windows": True}, {"variant": "2d"}, {"variant": "supervised"}, {}]
)
def test_each_variant_segments_a_scan(scans, tmp_path, settings, dice):
    meta_train(
        [scans],
        out := tmp_path / "b.fewshot",
        "prototypes",
        steps=1 if settings else 30,
        width=0.25,
        novel=[2],
        **settings,
    )
    model = Segmenter.load(out)
    model.add_support(scans / "images/A_1.nii.gz", scans / "labels/A_1.nii.gz")
    result = model.predict(scans / "images/C_1.nii.gz")
    assert result.gp_mean.shape == result.probability.shape == (3, 16, 32, 32)
    assert np.ptp(result.gp_variance) > 0
    assert np.ptp(result.probability[1]) > 0
    if not settings:
        assert dice(result.labels, read_labels(scans / "labels/C_1.nii.gz").data) > 0.7
        model.fine_tune(steps=2)
        assert not np.array_equal(model.predict(scans / "images/C_1.nii.gz").probability, result.probability)


def test_all_problems_are_listed_before_training(planes, tmp_path):
    (planes / "masks/a_0.tif").unlink()
    (planes / "images/a_1.tif").unlink()
    (planes / "images/a_2.tif").write_bytes(b"II*")
    (planes / "masks/b_4.tif").rename(planes / "masks/b_4_mask.tif")
    tifffile.imwrite(planes / "masks/b_3.tif", np.ones((9, 9), np.uint8))
    with pytest.raises(FewShotError) as refusal:
        meta_train([planes, tmp_path], tmp_path / "b.fewshot", "gp-unet")
    lines = str(refusal.value).splitlines()
    causes = ["5 problem", "a_0.tif has no mask", "a_1.tif has no image", "a_2.tif could not", "(9, 9)", "images/"]
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hold_out": ["D"]}, "there are A, B, C"),
        ({"novel": [7]}, "no mask has the class 7"),
        ({"novel": [1], "classes": [1, 2]}, "both"),
        ({"novel": [1, 2, 3]}, "two images with a base class"),
        ({"gp": False}, "no setting 'gp'"),
        ({"size": (20, 32, 32)}, "multiple of 16"),
    ],
)
def test_slips_are_refused(scans, tmp_path, settings, message):
    with pytest.raises(FewShotError, match=f"(?i){message}"):
        meta_train([scans], tmp_path / "b.fewshot", "prototypes", **settings)


def test_a_project_is_not_overwritten(planes, model, tmp_path):
    model.save(tmp_path / "p.fewshot")
    with pytest.raises(FewShotError, match="would be lost"):
        meta_train([planes], tmp_path / "p.fewshot", "gp-unet")
