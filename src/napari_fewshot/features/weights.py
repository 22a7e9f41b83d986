"""Finding pretrained weights: in a folder that the user names, or on the model hub."""

import os
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import nn
from tqdm import tqdm

from napari_fewshot.errors import Cancelled, FewShotError
from napari_fewshot.progress import Monitor, Progress

FOLDER_VARIABLE = "FEWSHOT_WEIGHTS"
_HUB_FILE = "model.safetensors"


def pretrained(name: str, folder: Path | None, monitor: Monitor, **options: Any) -> nn.Module:
    """Build the timm model `name` with its weights. `options` go to `timm.create_model`."""
    file = weights_file(name, folder, monitor)
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay={"file": str(file)}, **options)
    except Exception as error:
        raise FewShotError(f"{file} does not hold the weights of {name}: delete it and get it again.") from error


def weights_file(name: str, folder: Path | None, monitor: Monitor) -> Path:
    """Find the file. A named folder is the only place searched; the hub is asked only for what is not cached."""
    advice = f"save https://huggingface.co/timm/{name}/resolve/main/{_HUB_FILE} as {name}.safetensors"
    if named := folder or os.environ.get(FOLDER_VARIABLE):
        file = Path(named).expanduser() / f"{name}.safetensors"
        if not file.is_file():
            raise FewShotError(f"The weights folder {named} lacks an encoder: {advice} there.")
        return file
    if isinstance(cached := try_to_load_from_cache(f"timm/{name}", _HUB_FILE), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(f"timm/{name}", _HUB_FILE, tqdm_class=_download_bar(name, monitor)))
    except Cancelled:
        raise
    except Exception as error:
        raise FewShotError(
            f"An encoder could not be downloaded: connect to the internet once, or {advice} in a folder and name "
            f"that folder (Settings in the panel, --weights, or {FOLDER_VARIABLE})."
        ) from error


def _download_bar(name: str, monitor: Monitor) -> Any:
    """A progress bar class for the hub that reports to `monitor`, and draws itself if no one listens."""

    class Bar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            options.pop("name", None)
            super().__init__(*args, **options | {"disable": monitor.progress is not None})
            self.received = options.get("initial", 0)

        def update(self, n: float | None = 1) -> None:
            super().update(n)
            self.received += n or 0
            monitor.report(Progress(f"Downloading {name}", min(1, self.received / self.total) if self.total else 0))

    return Bar
