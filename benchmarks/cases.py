"""What the benchmarks share: the fixed cases in DATA/cases.json, their scores, and a line of output per set."""

import argparse
import json
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np

from napari_fewshot import AlignmentWarning, Segmenter
from napari_fewshot.io import read_labels

warnings.simplefilter("ignore", AlignmentWarning)


def arguments(description, measures=None):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    if measures:
        parser.add_argument("measure", choices=measures)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--sets", nargs="*")
    parser.add_argument("--draws", type=int, default=99)
    parser.add_argument("--queries", type=int)
    return parser


def cases(args, task, kind=None):
    found = defaultdict(list)
    for case in json.loads((args.data / "cases.json").read_text()):
        wanted = case["set"] in (args.sets or [case["set"]]) and case["draw"] < args.draws
        if wanted and case["task"] == task and kind in (None, case["kind"]):
            found[case["set"]].append(case | {"queries": case["queries"][: args.queries]})
    return found


def truth(data, case, labels):
    mask = read_labels(data / labels).data
    return mask if case["kind"] == "mr" else (mask > 0).astype(np.uint8)


def learnt(data, case):
    """A segmenter with the case's supports."""
    segmenter = Segmenter("volume" if case["kind"] == "mr" else "planes", cache_bytes=2**32)
    for image, labels in case["supports"]:
        if case["task"] == "scribbles":
            strokes = read_labels(data / labels).data
            segmenter.add_support(data / image, strokes == 2, strokes > 0, Path(image).name)
        else:
            segmenter.add_support(data / image, truth(data, case, labels), name=Path(image).name)
    return segmenter


def dice(labels, reference):
    pairs = [(labels == value, reference == value) for value in np.unique(reference) if value]
    return np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs])


def score(case, labels, reference):
    """Dice for MR and IoU for microscopy, as in the main scorer."""
    own = dice(labels, reference)
    return own if case["kind"] == "mr" else own / (2 - own)


def report(name, rows):
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    cells = (f"{key} {np.mean(own):.3f} ({min(own):.2f} to {max(own):.2f})" for key, own in columns.items())
    print(name, *cells, sep="\t", flush=True)
