"""What every format shares: one sentence when a file fails, and no file left half written."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_fewshot.errors import FewShotError, reason


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        path.stat()
        yield
    except FewShotError:
        raise
    except Exception as error:
        raise FewShotError(f"{path} could not be read: {reason(error)}.") from error


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Give a path to write to. That file, and any written beside it, take their places once all is written."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
            partial = Path(folder, path.name)
            yield partial
            for file in sorted(Path(folder).iterdir(), key=partial.__eq__):
                target = path.with_name(file.name)
                if file.is_file():
                    with file.open("rb+") as written:  # or a power cut could leave the new name on an empty file
                        os.fsync(written.fileno())
                elif target.is_dir():  # a folder cannot take another's place in one step
                    target.replace(Path(folder, ".old"))
                file.replace(target)
    except (OSError, RuntimeError) as error:
        raise FewShotError(f"{path} could not be written: {reason(error)}.") from error


def check_writable(folder: Path) -> None:
    """Make the folder, and find out before any work whether its results could be kept."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FewShotError(f"Results cannot be written to {folder}: {error.strerror}.") from error
