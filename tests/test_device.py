import pytest
import torch

from napari_fewshot import Segmenter
from napari_fewshot.device import choose_hardware


@pytest.mark.parametrize(
    ("capability", "mps", "device", "dtype"),
    [
        (9, True, "cuda:0", torch.bfloat16),
        (7, False, "cuda:0", torch.float32),
        (None, True, "mps", torch.float32),
        (None, False, "cpu", torch.float32),
    ],
)
def test_the_best_device_is_chosen_and_can_be_overridden(monkeypatch, capability, mps, device, dtype):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    monkeypatch.setattr("torch.cuda.is_available", lambda: capability is not None)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.setattr("torch.cuda.get_device_capability", lambda _: (capability, 0))
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: mps)
    hardware = choose_hardware()
    assert (str(hardware.device), hardware.dtype) == (device, dtype)
    assert choose_hardware("cpu").device.type == "cpu"


@pytest.mark.parametrize("device", ["cpu", "cuda", "mps"])
def test_float32_and_gpus_agree_with_this_cpu(model, support, query, iou, monkeypatch, device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"this machine has no {device} device")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    expected = model.predict(query[0]).labels
    other = Segmenter(device=device)
    other.add_support(*support)
    assert iou(other.predict(query[0]).labels, expected) > 0.97
    other.fine_tune(steps=30)
    assert iou(other.predict(query[0]).labels, query[1]) > 0.8
