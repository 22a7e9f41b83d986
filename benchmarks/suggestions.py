"""Simulate a user who labels what is suggested, and one who labels at random, with the same first support.

Microscopy: supports are planes from a pool, and the score is the IoU on other planes.
MR: supports are slices of one volume, a different one for each seed, and the score is that volume's Dice.
"""

import numpy as np
from cases import arguments, cases, report, score, truth

from napari_fewshot import Segmenter

COUNTS, POOL, TESTS = (3, 6), 16, 8


def files(data, case):
    image, labels = (data / path for path in case["queries"][0])
    return list(zip(sorted(image.parent.iterdir()), sorted(labels.parent.iterdir()), strict=True))


def planes(segmenter, data, case, seed):
    order = np.random.default_rng(seed).permutation(files(data, case))
    tests, (first, *pool) = order[:TESTS], order[TESTS : TESTS + POOL + 1].tolist()
    for way in ("suggested", "random"):
        left, chosen = list(pool), first
        for count in range(1, max(COUNTS) + 1):
            segmenter.add_support(chosen[0], truth(data, case, chosen[1]))
            if count in COUNTS:
                scores = [score(case, segmenter.predict(a).labels, truth(data, case, b)) for a, b in tests]
                yield f"{way} {count}", np.mean(scores)
            if count < max(COUNTS):
                chosen = left.pop(segmenter.suggest(*(own[0] for own in left)).image if way == "suggested" else 0)
        for name in segmenter.supports:
            segmenter.remove_support(name)


def slices(segmenter, data, case, seed):
    image, labels = files(data, case)[seed]
    mask = truth(data, case, labels)
    # Nobody would start on an empty slice, so the random user does not choose any.
    order = np.random.default_rng(seed).permutation(np.flatnonzero(mask.any((1, 2))))
    for way in ("suggested", "random"):
        known, chosen = np.zeros(mask.shape, bool), order[0]
        for count in range(1, max(COUNTS) + 1):
            known[chosen] = True
            if way == "suggested" or count in COUNTS:
                segmenter.add_support(image, mask, known, "volume")
                result = segmenter.predict(image)
            if count in COUNTS:
                yield f"{way} {count}", score(case, result.labels, mask)
            chosen = result.suggestion.index[0] if way == "suggested" else order[count]


def main():
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=range(5))
    parser.set_defaults(sets=["TNBC", "EM", "chaos_t2"])
    args = parser.parse_args()
    for name, (case, *_) in cases(args, "1-shot").items():
        mode, simulate = ("volume", slices) if case["kind"] == "mr" else ("planes", planes)
        segmenter = Segmenter(mode, cache_bytes=2**32)
        report(name, [dict(simulate(segmenter, args.data, case, seed)) for seed in args.seeds])


if __name__ == "__main__":
    main()
