import numpy as np
import pytest

from napari_fewshot import Cancelled, FewShotError, Segmenter
from napari_fewshot.features import weights
from napari_fewshot.features.encoders import CONVNET, TRANSFORMER
from napari_fewshot.progress import Monitor


def offline(*args, **options):
    raise ConnectionError


pytestmark = pytest.mark.own_encoders


@pytest.fixture
def no_hub(monkeypatch):
    def cut():
        monkeypatch.setattr(weights, "try_to_load_from_cache", lambda *args: None)
        monkeypatch.setattr(weights, "hf_hub_download", offline)

    return cut


def test_a_named_folder_replaces_the_hub(model, support, query, tmp_path, no_hub):
    expected = model.predict(query[0]).probability
    for name in (CONVNET, TRANSFORMER):
        (tmp_path / f"{name}.safetensors").symlink_to(weights.weights_file(name, None, Monitor()))
    no_hub()
    local = Segmenter(device="cpu", weights=tmp_path)
    local.add_support(*support)
    np.testing.assert_array_equal(local.predict(query[0]).probability, expected)


def test_without_weights_the_error_says_what_to_do(model, no_hub, tmp_path, monkeypatch):
    no_hub()
    with pytest.raises(FewShotError, match=rf"connect to the internet.*huggingface.co/timm/{CONVNET}.*--weights"):
        model.fit()
    monkeypatch.setenv("FEWSHOT_WEIGHTS", str(tmp_path))
    with pytest.raises(FewShotError, match=f"lacks an encoder.*as {CONVNET}.safetensors"):
        model.fit()
    (tmp_path / f"{CONVNET}.safetensors").write_text("not weights")
    with pytest.raises(FewShotError, match="does not hold the weights"):
        model.fit()


def test_weights_are_downloaded_once_with_progress(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(Cancelled):
        weights.weights_file(CONVNET, None, Monitor(lambda _: None, cancel=lambda: True))
    reports = []
    file = weights.weights_file(CONVNET, None, Monitor(reports.append))
    assert tmp_path in file.parents
    assert (reports[-1].stage, reports[-1].fraction) == (f"Downloading {CONVNET}", 1)
    monkeypatch.setattr(weights, "hf_hub_download", offline)
    assert weights.weights_file(CONVNET, None, Monitor()) == file
