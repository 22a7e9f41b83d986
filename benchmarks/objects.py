"""Count the objects of sets whose masks have an id per object, from one support with its ids and without them."""

from cases import arguments, cases, report

from napari_fewshot import Segmenter
from napari_fewshot.io import read_labels
from napari_fewshot.measure.agreement import object_f1


def counted(data, case):
    image, labels = case["supports"][0]
    segmenter, ids = Segmenter(), read_labels(data / labels).data
    for query, labels in case["queries"]:
        reference, row = read_labels(data / labels).data, {}
        count = len(set(reference.ravel().tolist()) - {0})
        for name, objects in {"ids": ids, "plain": None}.items():
            segmenter.add_support(data / image, ids > 0, name="support", objects=objects)
            found = segmenter.predict(data / query).objects()
            row |= {f"{name}: F1": object_f1(found.ids, reference), f"{name}: count error": abs(len(found) / count - 1)}
        yield row


def main():
    parser = arguments(__doc__)
    parser.set_defaults(sets=["B39"])
    args = parser.parse_args()
    for name, own in cases(args, "1-shot").items():
        report(name, [row for case in own for row in counted(args.data, case)])


if __name__ == "__main__":
    main()
