"""Measure volume mode beyond the main scorer: each part alone, alignment quality, and completion from slices.

DATA holds cases.json and the MR sets. Scores are Dice, averaged over structures and then over volumes.
"""

import argparse
import json
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from napari_fewshot import Segmenter
from napari_fewshot.io import read_labels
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
        with patch.object(Atlas, "vote", watched):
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["parts", "completion"])
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--sets", nargs="*")
    parser.add_argument("--draws", type=int, default=99)
    args, cases = parser.parse_args(), defaultdict(list)
    measure, data = {"parts": parts, "completion": completion}[args.measure], args.data
    for case in json.loads((data / "cases.json").read_text()):
        wanted = case["set"] in (args.sets or [case["set"]]) and case["draw"] < args.draws
        if wanted and (case["kind"], case["task"]) == ("mr", "1-shot"):
            cases[case["set"]].append(case)
    for name, own in cases.items():
        rows = [row for case in own for row in measure(data, case)]
        columns = {key: [row[key] for row in rows] for key in rows[0]}
        print(
            name, *(f"{key} {np.mean(v):.3f} (least {min(v):.2f})" for key, v in columns.items()), sep="\t", flush=True
        )


if __name__ == "__main__":
    main()
