import numpy as np
import pytest
import tifffile

from napari_fewshot import Cancelled, FewShotError, Outputs, ResultsFolder
from napari_fewshot.samples import cells


@pytest.fixture
def images(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for seed, name in enumerate("abc"):
        image = cells(planes=1, size=96, seed=seed)[0][0]
        tifffile.imwrite(
            folder / f"{name}.tif", image + np.random.default_rng(0).normal(0, 700 * (name == "b"), image.shape)
        )
    (folder / "notes.txt").touch()
    (folder / "._a.tif").touch()
    return folder


def predicted(steps):
    return [step.entry.name for step in steps if step.result]


def test_a_run_resumes_and_redoes_only_what_has_changed(model, images, tmp_path, query):
    folder, reports = ResultsFolder(tmp_path / "out"), []
    with pytest.raises(Cancelled):
        list(folder.run(model, [images], progress=reports.append, cancel=lambda: "b.tif" in reports[-1].stage))
    assert predicted(folder.run(model, [images])) == ["b", "c"]
    assert folder.entries()[0].name == folder.suggest().name == "b"
    tifffile.imwrite(images / "a.tif", query[0])
    (tmp_path / "out/c_labels.tif").unlink()
    assert predicted(folder.run(model, [images])) == ["a", "c"]
    assert predicted(folder.run(model, [images], Outputs(maps=True))) == ["a", "b", "c"]
    model.add_support(*query)
    assert predicted(folder.run(model, [images], Outputs(maps=True))) == ["a", "b", "c"]


def test_reviewed_results_are_never_overwritten(model, images, tmp_path):
    folder, square = ResultsFolder(tmp_path / "out"), np.pad(np.ones((20, 20), bool), 38)
    list(folder.run(model, [images], Outputs(objects=True)))
    folder.correct("a", square)
    folder.accept("b", model)
    folder.accept("b", model)
    assert len(model.supports) == 2
    assert predicted(folder.run(model, [images])) == ["c"]
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out/a_labels.tif"), square)
    assert '1,1,"Class 1",400.0,47.5,47.5' in (tmp_path / "out/a_objects.csv").read_text(encoding="utf-8")
    assert (folder.entries()[-1].name, folder.suggest().name) == ("b", "c")
    tifffile.imwrite(tmp_path / "a.tif", square)
    assert "overwrite the reviewed one" in next(folder.run(model, [tmp_path / "a.tif"])).error


def test_mistakes(model, images, tmp_path):
    with pytest.raises(FewShotError, match="taken for images"):
        ResultsFolder(images).check([images])
    with pytest.raises(FewShotError, match="holds no DICOM series, and no"):
        ResultsFolder(tmp_path / "out").check([tmp_path])
    with pytest.raises(FewShotError, match="no result named"):
        ResultsFolder(tmp_path).accept("../a")
