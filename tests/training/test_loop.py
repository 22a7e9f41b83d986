import itertools

import torch
import torch.nn.functional as F

from napari_fewshot.progress import Monitor
from napari_fewshot.training.loop import Budget, train
from napari_fewshot.training.losses import cross_entropy_and_dice
from napari_fewshot.training.muon import Muon


def run(budget, validation_loss, **options):
    network, reports = torch.nn.Linear(1, 1, bias=False), []
    torch.nn.init.zeros_(network.weight)
    optimiser = torch.optim.SGD(network.parameters(), lr=0.1)
    summary = train(
        network,
        [optimiser],
        lambda: -network.weight.sum(),
        lambda: validation_loss(network.weight.item()),
        budget,
        Monitor(reports.append),
        **options,
    )
    return network.weight.item(), summary, reports


def test_the_best_validation_state_is_kept():
    seen = []
    weight, summary, _ = run(Budget(steps=80), lambda weight: seen.append(weight) or abs(weight - 2))
    assert weight == min(seen, key=lambda value: abs(value - 2)) != seen[-1]
    assert summary.best_step < summary.steps == 80


def test_a_later_state_is_kept_if_it_is_about_as_good_as_the_best():
    losses = iter([2, 1, 1.5, 1.1, 1.15, 1.25, 1.3, 1.4])
    summary = run(Budget(steps=80), lambda _: next(losses), tolerance=0.2)[1]
    assert (summary.best_step, summary.validation_loss) == (50, 1.15)


def test_seconds_end_training_and_count_down(monkeypatch):
    monkeypatch.setattr("time.perf_counter", itertools.count().__next__)
    _, summary, reports = run(Budget(steps=1000, seconds=4), lambda _: 0)
    assert summary.steps == 4
    assert [report.seconds_left for report in reports] == [3, 2, 1, 0]


def test_losses_leave_out_unknown_pixels():
    logits, labels = torch.randn(2, 2, 5, 5), torch.randint(-1, 2, (2, 5, 5))
    cross_entropy, dice = cross_entropy_and_dice(logits, labels)
    torch.testing.assert_close(cross_entropy, F.cross_entropy(logits, labels, ignore_index=-1))
    p, t = logits.softmax(1)[:, 1][labels >= 0], labels[labels >= 0]
    torch.testing.assert_close(dice, 1 - (2 * (p * t).sum() + 1) / (p.sum() + t.sum() + 1))


def test_muon_moves_as_far_in_weak_directions_as_in_strong_ones():
    weights = torch.zeros(16, 4, 3, 3, requires_grad=True)
    weights.grad = torch.eye(16, 36).mul(torch.logspace(0, -1.5, 16)[:, None]).view_as(weights)
    Muon([weights], lr=1, weight_decay=0).step()
    steps = -weights.detach().flatten(1).diagonal()
    assert 0.6 < steps.min() < steps.max() < 1.3
