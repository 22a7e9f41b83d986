"""Measure the held-out score.

gap       the estimate against the true score on the cases' queries
suspects  how often a support is pointed out: as it is, and with the objects of its lower half erased
slices    the estimate for a volume that is painted on every fifth slice, against the score on its other slices
"""

import time

import numpy as np
from cases import arguments, cases, learnt, report, score, truth

from napari_fewshot import Segmenter


def compared(estimated, true, seconds):
    estimate = np.mean(list(estimated.values()))
    return {"estimate": estimate, "true": true, "gap": abs(estimate - true), "seconds": seconds}


def timed_estimate(segmenter):
    segmenter.fit()
    start = time.perf_counter()
    return segmenter.estimate(), time.perf_counter() - start


def gap(args, case):
    segmenter = learnt(args.data, case)
    if args.fine_tune:
        segmenter.fine_tune()
    estimate, seconds = timed_estimate(segmenter)
    if estimate.before:
        pairs = ((segmenter.predict(args.data / a).labels, truth(args.data, case, b)) for a, b in case["queries"])
        yield compared(estimate.after or estimate.before, np.mean([score(case, *pair) for pair in pairs]), seconds)


def suspects(args, case):
    segmenter, (image, labels) = learnt(args.data, case), case["supports"][0]
    alarms, mask, name = len(segmenter.estimate().suspects), truth(args.data, case, labels), segmenter.supports[0]
    mask[int(np.median(np.nonzero(mask)[0])) :] = 0
    segmenter.add_support(args.data / image, mask, name=name)
    named = {own for own, _ in segmenter.estimate().suspects}
    yield {"false alarms": alarms, "half-painted found": name in named, "others named": len(named - {name})}


def slices(args, case):
    image, labels = case["queries"][0]
    segmenter, mask = Segmenter("volume"), truth(args.data, case, labels)
    known = np.zeros(mask.shape, bool)
    known[case["draw"] :: 5] = True
    segmenter.add_support(args.data / image, mask, known)
    estimate, seconds = timed_estimate(segmenter)
    if estimate.before:
        true = score(case, segmenter.predict(args.data / image).labels[~known], mask[~known])
        yield compared(estimate.before, true, seconds)


def main():
    measures = {"gap": gap, "suspects": suspects, "slices": slices}
    parser = arguments(__doc__, measures)
    parser.add_argument("--task", default="1-shot")
    parser.add_argument("--fine-tune", action="store_true")
    args = parser.parse_args()
    for name, own in cases(args, args.task).items():
        if rows := [row for case in own for row in measures[args.measure](args, case)]:
            report(f"{name}, {len(rows)} of {len(own)} draws", rows)
        else:
            print(name, "no score")


if __name__ == "__main__":
    main()
