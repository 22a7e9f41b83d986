"""Measure volume mode beyond the main scorer: each part alone, alignment quality, and completion from slices.

DATA holds cases.json and the MR sets. Scores are Dice, averaged over structures and then over volumes.
"""

import time
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from cases import arguments, cases, dice, report

from napari_fewshot import Segmenter
from napari_fewshot.io import read_labels
from napari_fewshot.volumes.atlas import Atlas
from napari_fewshot.volumes.output import on_voxels
from napari_fewshot.volumes.regression import with_background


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
        for name, scores in {
            "labels": with_background(votes.labels),
            "prototypes": votes.prototypes,
            "gp": votes.gp.scores,
        }.items():
            alone = on_voxels(region.scan, region.block, replace(votes.gp, scores=scores), None)[0]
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
    args = arguments(__doc__, ["parts", "completion"]).parse_args()
    measure = {"parts": parts, "completion": completion}[args.measure]
    for name, own in cases(args, "1-shot", "mr").items():
        report(name, [row for case in own for row in measure(args.data, case)])


if __name__ == "__main__":
    main()
