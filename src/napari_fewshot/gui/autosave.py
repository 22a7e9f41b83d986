"""Keeping a copy of the project while a panel is open, and finding those that a crash has left behind."""

import os
import shutil
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_state_path
from qtpy.QtCore import QLockFile

from napari_fewshot.errors import FewShotError
from napari_fewshot.io import project

FOLDER_VARIABLE = "FEWSHOT_AUTOSAVE"


class Autosave:
    """A panel's own folder, which its lock marks as in use. The lock is stale once its process has died."""

    seconds = 0.0  # that the last copy took to write

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or _root() / uuid.uuid4().hex
        self.file = self.folder / f"paint{project.ENDING}"
        self._lock = QLockFile(f"{self.folder}.lock")
        self._lock.setStaleLockTime(0)

    @classmethod
    def left_behind(cls) -> "Autosave | None":
        """Claim the latest copy whose panel is gone."""
        files = _root().glob(f"*/paint{project.ENDING}")
        found = (cls(file.parent) for file in sorted(files, key=lambda file: -file.stat().st_mtime))
        return next((own for own in found if own._lock.tryLock(0)), None)

    def write(self, make: Callable[[], project.Document]) -> None:
        try:
            # The supports may show patients, so only their user may look in.
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            if not self._lock.isLocked():
                self._lock.tryLock(0)
            start = time.monotonic()
            project.write(self.file, make())
            self.seconds = time.monotonic() - start
        except (OSError, FewShotError) as error:
            raise FewShotError(f"Your paint is not being autosaved, so save it yourself. {error}") from error

    def delete(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.release()

    def release(self) -> None:
        """Leave the copy for a later panel to offer."""
        self._lock.unlock()


def _root() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or user_state_path("napari-fewshot") / "autosave")
