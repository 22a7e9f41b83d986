"""Time each feature on generated inputs, small and large, with the peak memory of its process.

python  through `Segmenter`, on --device
cli     through the command line, each in a new process
large   stream planes of 16 and 156 megapixels, made of a real image, through the command line
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import tifffile

from napari_fewshot.io import read_image, read_labels
from napari_fewshot.samples import cells

SIZES = {"small": 256, "large": 1024}
PLANES = 8


@contextmanager
def timed(*names):
    start = time.perf_counter()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(*names, f"{time.perf_counter() - start:.2f} s", f"{peak / 2**20:.1f} GiB", sep="\t", flush=True)


def fewshot(line):
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "napari_fewshot", *line.split()], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, line
    print(line, f"{time.perf_counter() - start:.1f} s", f"{usage.ru_maxrss / 2**20:.1f} GiB", sep="\t", flush=True)


def generated(size):
    """A stack whose planes differ, and its labels."""
    image, labels = (part[0] for part in cells(planes=1, size=size, seed=7))
    return (np.stack([np.roll(own, 37 * shift, (0, 1)) for shift in range(PLANES)]) for own in (image, labels))


def python(args):
    with timed("import"):
        from napari_fewshot import Segmenter
    for name, size in SIZES.items():
        stack, labels = generated(size)
        model = Segmenter(device=args.device)
        with timed(name, "first prediction"):
            model.add_support(stack[0], labels[0])
            model.predict(stack[0])
        with timed(name, "a stack"):
            result = model.predict(stack[1:])
        with timed(name, "one more plane"):
            model.predict(stack[1, ::-1])
        with timed(name, "suggest"):
            model.suggest(stack[1:])
        with timed(name, "objects"):
            result.objects(by_plane=True)
        with timed(name, "score"):
            model.estimate()
        with timed(name, "100 steps"):
            model.fine_tune(100)
        with timed(name, "save"):
            model.save("p.fewshot")
        with timed(name, "load"):
            Segmenter.load("p.fewshot")


def cli(args):
    fewshot("--help")
    for name, size in SIZES.items():
        stack, labels = generated(size)
        Path(name).mkdir()
        for number, plane in enumerate(stack[1:]):
            tifffile.imwrite(f"{name}/{number}.tif", plane)
        tifffile.imwrite("s.tif", stack[0])
        tifffile.imwrite("m.tif", labels[0])
        fewshot(f"learn --support s.tif m.tif --no-check --out {name}.fewshot")
        for _ in ("first", "resumed"):
            fewshot(f"segment {name} --model {name}.fewshot --objects --out {name}_out")
        fewshot(f"suggest {name} --model {name}.fewshot")
        fewshot(f"measure {name}/0.tif {name}_out/0_labels.tif --out o.csv")


def large(args):
    folder = args.data / "microscopy/B39"
    images, masks = (sorted((folder / part).iterdir()) for part in ("images", "masks"))
    tifffile.imwrite("m.tif", (read_labels(masks[0]).data > 0).astype(np.uint8))
    tifffile.imwrite("s.tif", read_image(images[0]).data)
    field = read_image(images[1]).data[:512, :512]
    for side in (4100, 12500):
        tiles = (field[:: 1 - 2 * (y % 2), :: 1 - 2 * (x % 2)] for y, x in np.ndindex(*[-(-side // 512)] * 2))
        tifffile.imwrite(
            f"{side}.tif", tiles, shape=(side, side), dtype=field.dtype, tile=(512, 512), compression="zlib"
        )
        fewshot(f"segment {side}.tif --support s.tif m.tif --out out")


def main():
    measures = {"python": python, "cli": cli, "large": large}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--device")
    args = parser.parse_args()
    args.data = args.data.resolve()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        measures[args.measure](args)


if __name__ == "__main__":
    main()
