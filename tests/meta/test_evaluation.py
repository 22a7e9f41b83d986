import csv
import shutil
import sys

import numpy as np
import pytest
import tifffile

from napari_fewshot import FewShotError, Segmenter, evaluate, meta_train
from napari_fewshot.cli import main


def test_the_command_scores_all_other_images(planes, tmp_path, monkeypatch, capsys, iou):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["fewshot", "evaluate", "cells", "--shots", "2", "--draws", "2"])
    with pytest.raises(SystemExit, match="0"):
        main()
    with (tmp_path / "evaluation/scores.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    draws = [[row for row in rows if row["draw"] == draw] for draw in "12"]
    assert draws[0][0]["supports"] != draws[1][0]["supports"]
    assert all(
        len({*own[0]["supports"].split("; "), *(row["query"] for row in own)}) == len(own) + 2 == 6 for own in draws
    )
    means = [np.mean([float(row["iou"]) for row in own]) for own in draws]
    assert f"{np.mean(means):.3f} ± {np.std(means):.3f}" in capsys.readouterr().out
    model = Segmenter()
    for name in rows[0]["supports"].split("; "):
        model.add_support(planes / f"images/{name}.tif", planes / f"masks/{name}.tif")
    image, truth = (planes / f"{part}/{rows[0]['query']}.tif" for part in ("images", "masks"))
    assert float(rows[0]["iou"]) == pytest.approx(iou(model.predict(image).labels, tifffile.imread(truth)))
    assert (tmp_path / "evaluation/cases.png").stat().st_size > 20_000


def test_a_querys_labels_reach_neither_fine_tuning_nor_prediction(planes, monkeypatch):
    predictions, predict = [], Segmenter.predict
    monkeypatch.setattr(Segmenter, "predict", lambda *a, **k: predictions.append(predict(*a, **k)) or predictions[-1])
    first = evaluate(planes, 1, 1, queries=1, steps=1, device="cpu").scores[0]
    for path in (planes / "masks").iterdir():
        if path.stem != first.supports:
            tifffile.imwrite(path, 1 - tifffile.imread(path))
    assert evaluate(planes, 1, 1, queries=1, steps=1, device="cpu").scores[0].iou < 0.1 < first.iou
    assert np.array_equal(predictions[0].probability, predictions[1].probability)


def test_copies_of_supports_and_images_that_were_trained_on_are_no_queries(planes, tmp_path):
    meta_train([planes], base := tmp_path / "b.fewshot", "gp-unet", steps=1, width=0.125, patch=64, hold_out=["b"])
    assert {own.query[0] for own in evaluate(planes, 1, 2, base).scores} == {"b"}
    for path in [*planes.glob("*/b_*")]:
        path.unlink()
    with pytest.raises(FewShotError, match="trained on the labels of all"):
        evaluate(planes, 1, 1, base)
    for path in [*planes.glob("*/a_[12].tif")]:
        shutil.copy(path.with_stem("a_0"), path)
    with pytest.raises(FewShotError, match="too few"):
        evaluate(planes, 1, 1)


def test_scans_are_scored_on_novel_classes_by_the_supports_institution(scans, tmp_path):
    meta_train(
        [scans], base := tmp_path / "b.fewshot", "prototypes", steps=1, width=0.125, novel=[2, 3], hold_out=["C"]
    )
    result = evaluate(scans, 1, 1, base)
    assert {(own.institution, own.source) for own in result.scores} == {("A", "base"), ("B", "base"), ("C", "novel")}
    assert {(own.query[0], own.value) for own in result.scores} == {("C", 2), ("C", 3)}
    assert all(own.query != own.supports for own in result.scores)
    means = {(own.supports_from, own.value): own.mean for own in result.means}
    assert len(means) == 9
    assert means["base", 3] == pytest.approx(
        np.mean([s.dice for s in result.scores if (s.source, s.value) == ("base", 3)])
    )
