"""Running a folder's job on dask.distributed: a task for each file, and for each tile of a large image.

Workers read the images and write the results of small ones, so all machines must see the same paths. The tiles of a
large image come back to the caller, which blends and writes them. So any task can be run twice without harm.
"""

import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, KilledWorker, WorkerPlugin, get_worker

from napari_fewshot import streaming
from napari_fewshot.errors import Cancelled, FewShotError, reason
from napari_fewshot.image import PlaneIndex
from napari_fewshot.inputs import as_image
from napari_fewshot.planes.plane import ScaledPlane
from napari_fewshot.progress import Monitor, Progress
from napari_fewshot.results_folder import Outputs, ResultsFolder, Step
from napari_fewshot.segmenter import Segmenter
from napari_fewshot.tiles import Tile

_PATIENCE, _POLL = 15, 0.02  # seconds
_LEAST_AHEAD = 8


class _Job(WorkerPlugin):
    """The scheduler hands this to every worker, also to one that joins later. Each loads the model once."""

    def __init__(self, model: Segmenter, folder: ResultsFolder, outputs: Outputs) -> None:
        self.name, self.document, self.machine = f"fewshot-{uuid.uuid4().hex}", model.document, model.machine
        self.folder, self.outputs = ResultsFolder(folder.path.absolute()), outputs
        self.recipe = self.document.fingerprint

    def setup(self, worker: Any) -> None:
        self.lock, self.plane = threading.Lock(), dict[Any, ScaledPlane]()

    @cached_property
    def model(self) -> Segmenter:
        return Segmenter.load(self.document, **self.machine)


class _TooLarge(Cancelled):
    """An image is to be cut into tiles by the caller."""


def _file(name: str, path: Path) -> Step | None:
    """None for a large image."""

    def hand_back() -> Any:
        raise _TooLarge

    job: Any = get_worker().plugins[name]
    with job.lock, suppress(_TooLarge):
        return replace(job.folder.attempt(job.model, path, job.outputs, job.recipe, Monitor(), hand_back), result=None)
    return None


def _tile(name: str, path: Path, index: PlaneIndex, tile: Tile) -> np.ndarray:
    job: Any = get_worker().plugins[name]
    with job.lock:
        model, fit = job.model.fitted(Monitor())
        if (path, index) not in job.plane:
            job.plane = {(path, index): model.scaled(fit, as_image(path, job.outputs.axes, job.outputs.spacing), index)}
        return streaming.tile_maps(model, fit, job.plane[path, index], tile, Monitor())


def run_on_cluster(
    address: str, folder: ResultsFolder, model: Segmenter, images: list[Path], outputs: Outputs, monitor: Monitor
) -> Iterator[Step]:
    try:
        client = Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FewShotError(f"There is no dask scheduler at {address}: {reason(error)}.") from error
    job, large = _Job(model, folder, outputs), []

    def parts(path: Path, index: PlaneIndex, plane: ScaledPlane) -> Iterator[np.ndarray]:
        """Only a few tiles are ahead of the one that is awaited, so finished ones do not pile up."""
        ahead: deque[Any] = deque()
        for tile in plane.tiles:
            ahead.append(client.submit(_tile, job.name, path.absolute(), index, tile, pure=False))
            while len(ahead) > max(_LEAST_AHEAD, 2 * len(client.nthreads())):
                yield _result(ahead.popleft(), monitor)
        while ahead:
            yield _result(ahead.popleft(), monitor)

    with client:
        client.register_plugin(job)
        try:
            futures = [client.submit(_file, job.name, path.absolute(), pure=False) for path in images]
            for done, (path, future) in enumerate(zip(images, futures, strict=True)):
                monitor.report(Progress(f"Waiting for {path.name} ({done + 1} of {len(images)})", done / len(images)))
                try:
                    step = _result(future, monitor)
                except Cancelled:
                    raise
                except FewShotError as error:
                    step = Step(path, error=f"{path}: {error}")
                if step is None:
                    large.append(path)
                else:
                    yield replace(step, image=path)
            for path in large:
                yield folder.attempt(model, path, outputs, job.recipe, monitor, partial(partial, parts, path))
        finally:
            with suppress(OSError):
                client.unregister_worker_plugin(job.name)


def _result(future: Any, monitor: Monitor) -> Any:
    while not future.done():
        monitor.check()
        time.sleep(_POLL)
    try:
        return future.result()
    except KilledWorker as error:
        raise FewShotError("Every worker that tried it died: do they have too little memory?") from error
    except FewShotError:
        raise
    except Exception as error:
        raise FewShotError(f"It failed on the cluster: {reason(error)}.") from error
