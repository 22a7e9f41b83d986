import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from napari_fewshot.device import Hardware
from napari_fewshot.io.manifest import Design
from napari_fewshot.networks.learner import Learner
from napari_fewshot.recipes.affine_head import AffineHead, halved, places, warp
from napari_fewshot.recipes.prototype_net import PrototypeNet, Seen
from napari_fewshot.recipes.volume_course import (
    Subject,
    VolumeCourse,
    alignment_loss,
    box_of,
    misalignment,
    one_hot,
    one_way,
)
from napari_fewshot.training.lighting import Chance
from napari_fewshot.volumes.prototypes import LocalPrototypes

CPU = Hardware(torch.device("cpu"), torch.float32)


def design(**settings):
    usual = {"size": (16, 32, 32), "spacing": (2, 1, 1), "classes": (1, 2, 3), "width": 0.125}
    return Design(recipe="prototypes", **usual | settings)


def organs():
    points, labels = box_of(design()).points(), torch.zeros(16, 32, 32, dtype=torch.int8)
    for value, centre in enumerate([(-5, -5, -5), (4, -3, 6), (0, 6, -2)], 1):
        labels[((points - torch.tensor(centre)) / torch.tensor([5, 4, 4.5])).norm(dim=-1) < 1] = value
    return labels


@pytest.mark.parametrize(("variant", "millions"), [("3d", 5.7), ("2d", 23.5)])
def test_the_networks_have_the_papers_sizes(variant, millions):
    with torch.device("meta"):
        network = PrototypeNet(design(width=1, variant=variant))
    assert sum(own.numel() for own in network.parameters()) / 1e6 == pytest.approx(millions, abs=0.06)


def test_a_voxel_is_compared_with_the_prototypes_of_the_windows_around_it():
    torch.manual_seed(0)
    support, query, mask = torch.randn(16, 32, 16, 3), torch.randn(16, 32, 16, 3), torch.zeros(16, 32, 16)
    mask[3:9, 5:14, 2:7] = 1
    expected = torch.full((16, 32, 16, 2), -1.0)
    # A quarter of the slices and an eighth of the rest, half a window apart.
    for z, y, x in itertools.product(range(0, 13, 2), range(0, 29, 2), range(15)):
        window = slice(z, z + 4), slice(y, y + 4), slice(x, x + 2)
        for kind, share in enumerate((1 - mask[window], mask[window])):
            prototype = (support[window] * share[..., None]).sum((0, 1, 2)) / share.sum()
            cosine = F.cosine_similarity(query[window], prototype, -1) if share.sum() > 1 else torch.tensor(0)
            expected[*window, kind] = expected[*window, kind].maximum(cosine)
    scores, reached = LocalPrototypes(support, torch.stack([1 - mask, mask], -1)).in_place(query)
    torch.testing.assert_close(scores, expected)
    assert reached[..., 1][mask > 0].all()
    assert not reached[12:, ..., 1].any()


def test_features_are_compared_in_the_atlas_and_the_result_is_warped_back():
    labels, shift = organs(), torch.eye(4)
    shift[0, 3] = 2 * 9 / 32  # the query lies 9 columns on
    features = one_hot(labels, 4)
    support, query = Seen(features, matrix=torch.eye(4)), Seen(features.roll(9, 2), matrix=shift)
    network, truth = PrototypeNet(design()), labels.roll(9, 2) == 1
    for seen, is_found in ((query, True), (Seen(query.features), False)):
        answer = network.compare(seen, support, [one_way(labels, 1)])[0]
        assert torch.equal(answer[..., 1] > answer[..., 0] + 0.01, truth) == is_found


def test_the_three_losses_are_the_papers():
    subject = Subject(organs()[..., None] / 3, organs(), organs())
    learner = Learner(lambda: PrototypeNet(design()), CPU, 0)
    learner.network.affine.atlas.copy_(torch.rand(8, 16, 16, 3))
    course = VolumeCourse(learner, design(), [subject], [], 0)
    course._varied, course._tasks = lambda own, _: own, course._tasks[1:2]
    with torch.no_grad():
        losses, total = course.losses(Chance(torch.Generator())), course(0, [0])
        seen = learner.network(subject.table[None], CPU)[0]
    truth = one_way(organs(), 2)
    cosines, reached = LocalPrototypes(seen.features, truth).in_place(seen.features)

    def dice_loss(predicted, true):
        pairs = zip(*(own.flatten(0, -2).T.numpy() for own in (predicted, true)), strict=True)
        return 1 - np.mean([2 * (p @ t) / (p @ p + t @ t) for p, t in pairs])

    softmax, near = cosines.exp() / cosines.exp().sum(-1, keepdim=True), reached[..., 1]
    expected = {
        "few-shot": dice_loss(softmax[near], truth[near]),
        "segmentation": 2 * dice_loss(seen.shares, F.one_hot(organs().long())),
        "alignment": 2 * dice_loss(halved(seen.shares[..., 1:]), learner.network.affine.atlas),
    }
    assert {name: float(loss) for name, loss in losses.items()} == pytest.approx(expected, abs=2e-3)
    assert float(total) == pytest.approx(sum(expected.values()), abs=5e-3)


def test_the_affine_head_learns_to_undo_known_misalignments():
    torch.manual_seed(0)
    box, chance, shares = box_of(design()), Chance(torch.Generator().manual_seed(0)), one_hot(organs(), 4)
    head = AffineHead(box.shape, 3)
    head.atlas.copy_(halved(shares)[..., 1:])
    unseen = [misalignment(box, chance, 1.5) for _ in range(20)]

    def error():
        """In millimetres, over the organs."""
        undone = [places(own @ head(warp(shares, own)[..., 1:]), box.shape) for own in unseen]
        return float(
            ((torch.stack(undone) - places(torch.eye(4), box.shape))[:, organs() > 0] * 16).norm(dim=-1).mean()
        )

    assert torch.equal(head(shares[..., 1:].roll(3, 1)), torch.eye(4))
    before, optimiser = torch.no_grad()(error)(), torch.optim.Adam(head.parameters(), 1e-3)
    for _ in range(300):
        moved = warp(shares, misalignment(box, chance, 1.5))
        alignment_loss(Seen(moved, moved, head(moved[..., 1:])), head.atlas).backward()
        optimiser.step()
        optimiser.zero_grad()
    assert before > 2.5
    assert torch.no_grad()(error)() < before / 4
