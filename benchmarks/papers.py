"""Reduced runs of both papers, through the command line. Each command is printed, and results stay in --work.

gp-unet     meta-train on four microscopy sets, and test on each of --sets with and without the GP and fine-tuning
prototypes  train each 3D variant on each of --sets, and test on novel classes of held-out subjects
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from cases import arguments

from napari_fewshot.io import read_image, read_labels, write
from napari_fewshot.labels import Mask
from napari_fewshot.recipes.affine_head import warp
from napari_fewshot.recipes.volume_course import misalignment
from napari_fewshot.training.lighting import Chance
from napari_fewshot.volumes.grid import Grid

PAPER_SETS = ("B5", "B39", "TNBC", "EM", "ssTEM")
PLANES = {
    "gp": "--recipe gp-unet --width 0.25 --patch 128 --steps 600",
    "no-gp": "--recipe gp-unet --width 0.25 --patch 128 --steps 600 --no-gp",
    "default": "--recipe default --steps 600",
}
VOLUMES = {
    # Both sides of the hippocampus and of the caudate putamen are novel.
    "mouse_brain": ("1,21,3,23", "UCL_WT*", "--size 32 48 48"),
    "chaos_t2": ("2,4", "DEU_chaos3[368]", "--size 32 48 48"),
}
VARIANTS = ("3d", "3d_seg", "3d_seg_align", "supervised")


def fewshot(line):
    print("fewshot", line, flush=True)
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "napari_fewshot", *line.split()], check=True)
    print(f"{time.perf_counter() - start:.0f} s", flush=True)


def planes(args):
    for run in args.runs or PLANES:
        for name in args.sets or ("EM", "TNBC"):
            base, sets = args.work / f"{name}_{run}", args.data / "microscopy"
            line = f"evaluate {sets / name} --shots 1 --draws {min(args.draws, 2)} --queries 8 --out {base}"
            if run != "none":
                sources = " ".join(str(sets / other) for other in PAPER_SETS if other != name)
                fewshot(f"meta-train {sources} {PLANES[run]} --out {base}.fewshot")
                line += f" --model {base}.fewshot"
            fewshot(line)
            fewshot(f"{line} --steps 150")


def volumes(args):
    for name in args.sets or VOLUMES:
        novel, held, grid = VOLUMES[name]
        folder = args.data / "mr" / name
        folder = misaligned(folder, args.work / name) if name == "mouse_brain" else folder
        for run in args.runs or VARIANTS:
            base = args.work / f"{name}_{run}"
            line = f"evaluate {folder} --draws {min(args.draws, 2)} --classes {novel} --hold-out {held} --out {base}"
            if run != "none":
                settings = f"--variant {run} --width 0.25 {grid} --steps 500 --novel {novel} --hold-out {held}"
                fewshot(f"meta-train {folder} --recipe prototypes {settings} --out {base}.fewshot")
                line += f" --model {base}.fewshot"
            fewshot(line)


def misaligned(source, folder):
    """A copy in which each scan is turned by up to 5°, zoomed by up to 15% and shifted by up to 6% along each axis."""
    chance = Chance(torch.Generator().manual_seed(0))
    for path in sorted((source / "images").iterdir()):
        image, labels = read_image(path), read_labels(source / "labels" / path.name).data
        grid = image.geometry
        matrix = misalignment(Grid(torch.zeros(3), torch.tensor(grid.spacing * grid.shape).float(), grid.shape), chance)
        values = np.unique(labels)
        moved = {
            "images": warp(torch.tensor(image.data).float()[..., None], matrix)[..., 0].numpy(),
            "labels": values[warp(torch.tensor(labels[..., None] == values).float(), matrix).argmax(-1)],
        }
        for part, data in moved.items():
            (folder / part).mkdir(parents=True, exist_ok=True)
            write(folder / part / path.name, Mask(data, grid), "ZYX")
    return folder


def main():
    measures = {"gp-unet": planes, "prototypes": volumes}
    parser = arguments(__doc__, measures)
    parser.add_argument("--runs", nargs="*", help="some of the variants, or none for the default model")
    parser.add_argument("--work", type=Path, default=Path("build/papers"))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    measures[args.measure](args)


if __name__ == "__main__":
    main()
