"""The .fewshot file: one safetensors file, whose header also holds JSON.

It names no other file and nothing in it is compressed, so reading it writes nothing and takes memory in proportion to
its size.
"""

import hashlib
import json
from dataclasses import asdict, astuple, dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from napari_fewshot.contrast import Contrast
from napari_fewshot.errors import FewShotError
from napari_fewshot.examples import Example
from napari_fewshot.geometry import Geometry
from napari_fewshot.io.guards import check_writable, reading, writing
from napari_fewshot.io.manifest import FORMAT, Design, Manifest, Options, explain
from napari_fewshot.labels import UNKNOWN, ClassStyle, classes_among
from napari_fewshot.pixel_size import PixelSize

ENDING = ".fewshot"
PRIVACY = "It contains the supports' images, which may be of patients: share it as you would share those."
_KEY = "napari-fewshot"
_LIBRARIES = ("napari-fewshot", "numpy", "timm", "torch")


@dataclass(frozen=True, eq=False)
class Weights:
    """A network that was trained for `steps` on images of `channels` with these `classes`."""

    classes: tuple[int, ...]
    channels: int
    steps: int
    tensors: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Base:
    """A network that was meta-trained for `steps`. It has `seen` the images with these checksums."""

    design: Design
    steps: int
    seen: tuple[str, ...]
    tensors: dict[str, np.ndarray]

    @cached_property
    def checksum(self) -> str:
        return _checksum("", self.tensors)


@dataclass(frozen=True, eq=False)
class Document:
    """All that a project file holds. The panel may have examples and a network for each mode."""

    options: Options
    classes: dict[int, ClassStyle]
    examples: list[Example]
    networks: dict[str, Weights] = field(default_factory=dict)
    base: Base | None = None

    @property
    def used(self) -> list[Example]:
        """The examples that predictions come from."""
        return [example for example in self.examples if example.enabled and example.mode == self.options.mode]

    @property
    def fingerprint(self) -> str:
        """A text that differs whenever results may, but not with the supports' names or order."""
        alone = (Document(self.options, {}, [replace(example, name="", index=())]) for example in self.used)
        parts = map(_taken_apart, [*alone, replace(self, examples=[])])
        return _checksum("".join(sorted(_checksum(json.dumps(text), tensors) for text, tensors in parts)), {})


def check_name(path: Path) -> None:
    """Before the work whose result is to be saved."""
    if path.suffix.lower() != ENDING or not path.parent.is_dir():
        raise FewShotError(f"{path} must end in {ENDING}, and lie in a folder that exists.")
    check_writable(path.parent)


def read_for(path: Path, mode: str | None) -> Document:
    """A project, unless it is for another `mode` than one that the user has named."""
    document = read(path)
    if mode not in (None, document.options.mode):
        raise FewShotError(f"{path} is for the mode '{document.options.mode}': leave out --mode.")
    return document


def write(path: Path, document: Document) -> None:
    """Write the file whole, or leave what was there."""
    manifest, tensors = _taken_apart(document)
    text = json.dumps(manifest)
    try:
        Manifest.model_validate_json(text)
    except ValidationError as error:
        raise FewShotError(f"{path} is not written, as it could not be opened again: {explain(error)}") from error
    content = save(tensors, {_KEY: text, "sha256": _checksum(text, tensors)})
    with writing(path) as partial:
        partial.write_bytes(content)


def read(path: Path) -> Document:
    with reading(path):
        try:
            with safe_open(path, "np") as file:
                header = file.metadata() or {}
                _check_format(path, header)
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            with path.open("rb") as raw:
                began = _KEY.encode() in raw.read(256)
            raise FewShotError(f"{path} {'is cut short or damaged' if began else 'is not a .fewshot file'}.") from error
        if header.get("sha256") != _checksum(header[_KEY], tensors):
            raise FewShotError(f"{path} is damaged: its content does not match its checksum.")
        try:
            return _put_together(Manifest.model_validate_json(header[_KEY]), tensors)
        except (ValueError, KeyError, FewShotError) as error:
            raise FewShotError(f"{path} is damaged: its parts do not fit together.") from error


def _check_format(path: Path, header: dict[str, str]) -> None:
    if _KEY not in header:
        raise FewShotError(f"{path} is not a .fewshot file.")
    if (number := json.loads(header[_KEY])["format"]) > FORMAT:
        raise FewShotError(f"{path} has format {number}, from a newer napari-fewshot: upgrade to open it.")


def _checksum(text: str, tensors: dict[str, np.ndarray]) -> str:
    total = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        total.update(f"{name}{tensor.dtype.name}{tensor.shape}".encode())
        total.update(tensor.data)
    return total.hexdigest()


def _taken_apart(document: Document) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    tensors: dict[str, np.ndarray] = {}
    supports, networks = [], {}
    for number, example in enumerate(document.examples):
        grid = example.geometry
        arrays = {"pixels": example.pixels, "labels": example.labels, "objects": example.objects}
        tensors |= {f"supports/{number}/{part}": array for part, array in arrays.items() if array is not None}
        supports.append(
            {"name": example.name, "index": example.index, "enabled": example.enabled}
            | {"affine": grid and grid.affine.tolist(), "is_scan": bool(grid and grid.is_scan)}
            | asdict(example.pixel_size)
            | {"channel_names": example.channel_names, "contrast": list(map(astuple, example.contrast))}
        )
    for mode, network in document.networks.items():
        tensors |= {f"networks/{mode}/{name}": tensor for name, tensor in network.tensors.items()}
        networks[mode] = {"classes": network.classes, "channels": network.channels, "steps": network.steps}
    if base := document.base:
        tensors |= {f"base/{name}": tensor for name, tensor in base.tensors.items()}
    manifest = {
        "format": FORMAT,
        "versions": {library: version(library) for library in _LIBRARIES},
        "options": document.options.model_dump(),
        "classes": {value: asdict(style) for value, style in sorted(document.classes.items())},
        "supports": supports,
        "networks": networks,
        "base": base and {"design": base.design.model_dump(), "steps": base.steps, "seen": base.seen},
    }
    return manifest, {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}


def _put_together(manifest: Manifest, tensors: dict[str, np.ndarray]) -> Document:
    examples: list[Example] = []
    networks: dict[str, Weights] = {}
    for number, own in enumerate(manifest.supports):
        pixels, labels = (tensors[f"supports/{number}/{part}"] for part in ("pixels", "labels"))
        grid = Geometry(labels.shape, np.array(own.affine), own.is_scan) if own.affine else None
        size, objects = PixelSize(dict(own.sides.items()), own.unit), tensors.get(f"supports/{number}/objects")
        complete = bool(labels.min() != UNKNOWN)
        channels = own.channel_names, tuple(Contrast(*row) for row in own.contrast)
        facts = own.index, grid, size, objects, own.enabled, *channels
        examples.append(Example(own.name, pixels, labels, complete, *facts))
        _check_example(examples[-1])
    for mode, network in manifest.networks.items():
        parts = _under(f"networks/{mode}/", tensors)
        # The network is built before it is filled, and each channel needs weights of its own.
        if network.channels > sum(tensor.size for tensor in parts.values()) / 100:
            raise ValueError("too few weights")
        networks[mode] = Weights(classes_among(set(network.classes), mode), network.channels, network.steps, parts)
    classes = {value: ClassStyle(style.name, style.colour) for value, style in manifest.classes.items()}
    base = None
    if stored := manifest.base:
        if stored.design.mode == "volume" and not (stored.design.size and stored.design.spacing):
            raise ValueError("no grid")
        base = Base(stored.design, stored.steps, stored.seen, _under("base/", tensors))
    return Document(manifest.options, classes, examples, networks, base)


def _under(prefix: str, tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _check_example(example: Example) -> None:
    shapes = {example.image.spatial_shape, example.labels.shape}
    if example.objects is not None:
        shapes.add(example.objects.shape)
    if len(shapes) > 1 or example.labels.dtype.kind != "i" or not example.values:
        raise ValueError("labels that do not fit their image")
    if {len(example.channel_names), len(example.contrast)} - {0, len(example.pixels)}:
        raise ValueError("other channels than the image's")
    if example.geometry and not example.geometry.voxel_millilitres > 0:
        raise ValueError("a flat grid")
    classes_among(set(example.values), example.mode)
