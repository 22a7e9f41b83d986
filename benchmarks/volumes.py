"""Measure volume mode beyond the main scorer: each part alone, alignment quality, and completion from slices.

    python benchmarks/volumes.py parts DATA [SET...]
    python benchmarks/volumes.py completion DATA [SET...]

DATA holds cases.json and the MR sets. Scores are Dice, averaged over structures and then over volumes.
"""

import json
import sys
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from napari_fewshot import Segmenter
from napari_fewshot.io import read_labels
from napari_fewshot.volumes import model
from napari_fewshot.volumes.atlas import Atlas
from napari_fewshot.volumes.output import on_voxels


def dice(labels, truth):
    pairs = [(labels == value, truth == value) for value in np.unique(truth) if value]
    return np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs])


def parts(data, case):
    segmenter, vote, seen = Segmenter(mode="volume"), Atlas.vote, []

    def watched(atlas, region, warp):
        seen[:] = region, vote(atlas, region, warp)
        return seen[1]

    segmenter.add_support(*(data / path for path in case["supports"][0]))
    for image, labels in case["queries"]:
        with patch.object(model.Atlas, "vote", watched):
            result = segmenter.predict(data / image)
        (region, votes), truth = seen, read_labels(data / labels).data
        row = {"quality": result.alignments[0].quality, "together": dice(result.labels, truth)}
        for name, scores in {"labels": votes.labels, "prototypes": votes.prototypes, "gp": votes.gp.scores}.items():
            alone = on_voxels(region, replace(votes.gp, scores=scores), None)[0]
            row[name] = dice(replace(result, probability=alone).labels, truth)
        yield row


def completion(data, case):
    image, labels = (data / path for path in case["queries"][0])
    segmenter, truth = Segmenter(mode="volume"), read_labels(labels).data
    known = np.zeros(truth.shape, bool)
    known[case["draw"] :: 5] = True
    segmenter.add_support(image, truth, known)
    start = time.perf_counter()
    result = segmenter.predict(image).labels
    yield {"seconds": time.perf_counter() - start, "unpainted slices": dice(result[~known], truth[~known])}


def main():
    measure, data, sets = {"parts": parts, "completion": completion}[sys.argv[1]], Path(sys.argv[2]), sys.argv[3:]
    cases = defaultdict(list)
    for case in json.loads((data / "cases.json").read_text()):
        if case["kind"] == "mr" and case["task"] == "1-shot" and case["set"] in (sets or [case["set"]]):
            cases[case["set"]].append(case)
    for name, own in cases.items():
        rows = [row for case in own for row in measure(data, case)]
        columns = {key: [row[key] for row in rows] for key in rows[0]}
        print(
            name, *(f"{key} {np.mean(v):.3f} (least {min(v):.2f})" for key, v in columns.items()), sep="\t", flush=True
        )


if __name__ == "__main__":
    main()
