"""IoU on data that played no part in choosing the defaults, from one mask and with fresh draws."""

import tempfile
from pathlib import Path

from cases import arguments

from napari_fewshot import evaluate

SETS = {
    "WBC": ("WBC", "masks"),
    "WBC_nuclei": ("WBC", "masks_nucleus"),
    "synapses": ("ssTEM", "masks_synapses"),
    "membranes": ("ssTEM", "masks_membranes"),
}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--fine-tune", action="store_true")
    args = parser.parse_args()
    for name in args.sets or SETS:
        with tempfile.TemporaryDirectory() as folder:
            source, masks = (args.data / "microscopy" / SETS[name][0]).resolve(), SETS[name][1]
            Path(folder, "images").symlink_to(source / "images")
            Path(folder, "masks").symlink_to(source / masks)
            result = evaluate(folder, 1, min(args.draws, 3), queries=args.queries or 4, fine_tune=args.fine_tune)
        print(name, f"{result.means[0].mean:.3f} ± {result.means[0].sd:.3f}", flush=True)


if __name__ == "__main__":
    main()
