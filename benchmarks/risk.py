"""Measure `error_risk` and the GP variance.

sample   predict the cases of --task, and keep a random sample of each query's pixels in --samples
fit      print the weights for quality/risk.py, fitted to all the samples
report   print AUROC and calibration error, also for weights fitted without each set, and draw --plot
novelty  paste a patch of another set into each query, and print the AUROC with which the variance finds it
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
from cases import arguments, cases, learnt, report, score, truth
from scipy.ndimage import maximum_filter
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from napari_fewshot.io import read_image
from napari_fewshot.quality import risk

PIXELS, NEAR, BINS, PATCH = 20_000, 8, 10, 96


def sampled(result, reference, case):
    """Rows of: wrong, near an object, the query's score and doubt, and then the evidence."""
    (box,) = risk.described(result.gp_variance, result.mode)
    spacing = result.query.grid.spacing if result.mode == "volume" else np.ones(2)
    labels, reference = result.labels, np.asarray(reference)
    near = maximum_filter(
        (labels[box] > 0) | (reference[box] > 0), 2 * (NEAR * min(spacing) // spacing).astype(int) + 1
    )
    terms = risk.evidence(result.probability[:, *box], result.gp_variance[box], labels[box], spacing)
    rows = np.random.default_rng(0).integers(near.size, size=PIXELS)
    whole = [np.full(PIXELS, own) for own in (score(case, labels, reference), result.doubt)]
    wrong, near, *terms = (own.ravel()[rows] for own in ((labels != reference)[box], near, *terms))
    return np.stack([wrong, near, *whole, *terms], 1).astype(np.float32)


def sample(args):
    args.samples.mkdir(parents=True, exist_ok=True)
    for name, own in cases(args, args.task).items():
        rows = []
        for case in own:
            segmenter = learnt(args.data, case)
            if args.fine_tune:
                segmenter.fine_tune()
            for image, labels in case["queries"]:
                rows.append(sampled(segmenter.predict(args.data / image), truth(args.data, case, labels), case))
        np.save(args.samples / f"{segmenter.mode} {args.task}{'-tuned' * args.fine_tune} {name}.npy", rows)


def samples(args):
    found = defaultdict(dict)
    for file in sorted(args.samples.glob("*.npy")):
        mode, task, name = file.stem.split()
        found[mode][task, name] = np.load(file)[..., : 3 + len(risk.WEIGHTS[mode])]
    return found


def fitted(args, sets, without=None):
    """Every set and task counts the same."""
    chosen = [own for (_, name), own in sets.items() if name != without and name in (args.sets or [name])]
    rows = np.concatenate([np.concatenate(own[:, : 60_000 // len(own)]) for own in chosen])
    model = LogisticRegression(C=10, solver="newton-cholesky").fit(rows[:, 4:], rows[:, 0])
    return np.r_[model.intercept_, model.coef_[0]]


def fit(args):
    for mode, sets in samples(args).items():
        print(mode, tuple(fitted(args, sets).astype(float).round(2).tolist()))


def binned(chances, wrong):
    bins = np.minimum((chances * BINS).astype(int), BINS - 1)
    return [np.bincount(bins, weights, BINS) for weights in (None, chances, wrong)]


def calibration_error(chances, wrong):
    counts, expected, seen = binned(chances, wrong)
    return abs(expected - seen).sum() / counts.sum()


def summarise(args):
    from matplotlib.figure import Figure

    figure = Figure((9, 4.2), layout="constrained")
    print("task\tset\tAUROC\tthreshold alone\tnear objects\tECE near\tAUROC unseen\tECE unseen\tdoubt against score")
    for axes, (mode, sets) in zip(figure.subplots(1, 2), samples(args).items(), strict=False):
        for (task, name), queries in sets.items():
            rows = np.concatenate(queries)
            wrong, near = rows[:, 0], rows[:, 1] > 0
            own, unseen = (expit(w[0] + rows[:, 4:] @ w[1:]) for w in (risk.WEIGHTS[mode], fitted(args, sets, name)))
            figures = [roc_auc_score(wrong, own), roc_auc_score(wrong, -rows[:, 4])]
            figures += [roc_auc_score(wrong[near], own[near]), calibration_error(own[near], wrong[near])]
            figures += [roc_auc_score(wrong, unseen), calibration_error(unseen[near], wrong[near])]
            figures.append(spearmanr(queries[:, 0, 2], queries[:, 0, 3]).statistic)
            print(task, name, *(f"{figure:.3f}" for figure in figures), sep="\t", flush=True)
            if task == "1-shot":
                counts, expected, seen = binned(own[near], wrong[near])
                axes.plot(*(total[counts > 100] / counts[counts > 100] for total in (expected, seen)), "o-", label=name)
        axes.plot([0, 0.7], [0, 0.7], "k:")
        axes.set(title=f"{mode}, 1-shot", xlabel="error_risk", ylabel="share of wrong labels, near objects")
        axes.legend()
    figure.savefig(args.plot, dpi=80)


def novelty(args):
    sets, random = cases(args, "1-shot", "microscopy"), np.random.default_rng(0)
    for name, own in sets.items():
        rows, others = [], [other[0] for key, other in sets.items() if key != name]
        for case in own:
            segmenter = learnt(args.data, case)
            for image, _ in case["queries"]:
                pixels = read_image(args.data / image).plane(()).astype(np.float32)
                patch = foreign_patch(args.data, others[len(rows) % len(others)], len(pixels), random)
                top, left = random.integers(np.array(pixels.shape[1:]) - PATCH)
                inside = np.zeros(pixels.shape[1:], bool)
                inside[top : top + PATCH, left : left + PATCH] = True
                # It gets the query's range of intensities, so that brightness alone does not give it away.
                low, high = np.percentile(pixels, (0.5, 99.8))
                pixels[:, inside] = (low + patch * (high - low)).reshape(len(patch), -1)
                variance = segmenter.predict(pixels, axes="CYX").gp_variance
                rows.append({"AUROC": roc_auc_score(inside[::2, ::2].ravel(), variance[::2, ::2].ravel())})
        report(name, rows)


def foreign_patch(data, case, channels, random):
    """A square around one of the objects of a query of `case`, from 0 to 1."""
    image, labels = case["queries"][random.integers(len(case["queries"]))]
    pixels = read_image(data / image).plane(()).astype(np.float32)
    pixels = pixels if len(pixels) == channels else pixels.mean(0, keepdims=True)
    middle = random.choice(np.argwhere(truth(data, case, labels)))
    top, left = np.clip(middle - PATCH // 2, 0, np.array(pixels.shape[1:]) - PATCH)
    low, high = np.percentile(pixels, (0.5, 99.8))
    return ((pixels[:, top : top + PATCH, left : left + PATCH] - low) / (high - low)).clip(0, 1)


def main():
    measures = {"sample": sample, "fit": fit, "report": summarise, "novelty": novelty}
    parser = arguments(__doc__, measures)
    parser.add_argument("--task", default="1-shot")
    parser.add_argument("--fine-tune", action="store_true")
    parser.add_argument("--samples", type=Path, default=Path("build/samples"))
    parser.add_argument("--plot", type=Path, default=Path("docs/reliability.png"))
    args = parser.parse_args()
    measures[args.measure](args)


if __name__ == "__main__":
    main()
