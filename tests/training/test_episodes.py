import torch

from napari_fewshot.training.episodes import Episodes, Example
from napari_fewshot.training.holdout import held_out


def test_the_halves_of_an_episode_share_no_labelled_pixel():
    # Every pixel is painted with a number of its own, which shows where each crop's labels come from.
    numbers = torch.arange(121, dtype=torch.int8).reshape(11, 11)
    episodes = Episodes([Example(torch.rand(1, 11, 11), numbers, numbers % 2)], torch.Generator().manual_seed(0))
    for _ in range(20):
        first, second = (set(half.unique().tolist()) - {-1} for half in episodes.draw().paint.chunk(2))
        assert first
        assert second
        assert not first & second


def test_crops_keep_labels_on_their_pixels_and_find_rare_objects():
    labels = torch.zeros(512, 640, dtype=torch.int8)
    labels[40:70, 500:540] = 1
    episodes = Episodes([Example(labels[None].float(), labels, labels)], torch.Generator().manual_seed(0))
    found = 0
    for _ in range(5):
        episode = episodes.draw()
        for pixels, target in zip(episode.pixels[:, 0], episode.target, strict=True):
            if (target == 1).sum() > 100:
                found += 1
                assert pixels[target == 1].mean() > pixels[target == 0].mean() + 0.4
    assert found >= 15


def test_validation_takes_a_little_of_every_label():
    paint = torch.full((256, 256), -1, dtype=torch.int8)
    paint[:96], paint[96:144], paint[200:210, :10] = 0, 1, 2
    held = held_out(paint, torch.Generator().manual_seed(0))
    assert [round(held[paint == label].float().mean().item() * 12, 3) for label in (-1, 0, 1, 2)] == [0, 1, 1, 0]
