import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from napari_fewshot.io.manifest import Design
from napari_fewshot.recipes.paper_unet import plane_network
from napari_fewshot.training.losses import weighted_cross_entropy


def paper_network(**settings):
    torch.manual_seed(0)
    network = plane_network(Design(recipe="gp-unet", width=0.125, **settings)).eval()
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    return network


def test_the_network_has_the_papers_sizes():
    with torch.device("meta"):
        network = plane_network(Design(recipe="gp-unet"))
        images, masks = (
            network.image_encoder(torch.zeros(1, 3, 256, 256)),
            network.mask_encoder(torch.zeros(1, 2, 256, 256)),
        )
    assert [level.shape[1:3] for level in images] == [(32 << i, 256 >> i) for i in range(6)]
    assert (masks[0].shape[1], masks[-1].shape[1:]) == (8, (64, 8, 8))
    assert not any("Pool" in type(module).__name__ for module in network.modules())
    assert network.decoder.rises[0].in_channels == 64 + 25


def test_the_decoder_is_given_equations_3_to_5():
    network, given = paper_network(), []
    network.decoder.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    images, masks = torch.rand(6, 3, 96, 128), torch.randint(2, (2, 2, 96, 128))
    with torch.no_grad():
        network.episodes(images, masks)
        latent = network.image_encoder(images)[-1].double().numpy()
        encoded = network.mask_encoder(torch.stack([1 - masks[1], masks[1]], 1).float())[-1].double().numpy()
    query, support, targets = (
        np.moveaxis(own, 1, -1).reshape(-1, own.shape[1]) for own in (latent[1:2], latent[4:], encoded)
    )

    def kernel(a, b):
        return np.exp(-cdist(a, b, "sqeuclidean") / (2 * 128))

    inverse = np.linalg.inv(kernel(support, support) + 0.1**2 * np.eye(24))
    mean = kernel(query, support) @ inverse @ targets
    covariance = (kernel(query, query) - kernel(query, support) @ inverse @ kernel(support, query)).reshape(3, 4, 3, 4)
    padded = np.pad(covariance, [(0, 0), (0, 0), (2, 2), (2, 2)])
    near = [padded[y, x, y : y + 5, x : x + 5].ravel() for y, x in np.ndindex(3, 4)]
    assert np.abs(near).max() > 0.005
    np.testing.assert_allclose(given[0][1].flatten(1).T, np.c_[mean, near], atol=3e-4)


@pytest.mark.parametrize(("settings", "hears"), [({}, True), ({"gp": False}, False), ({"encoder": "resnet18"}, True)])
def test_every_part_learns_and_only_a_gp_hears_the_supports(settings, hears):
    network = paper_network(**settings).train()
    images, masks = torch.rand(4, 3, 64, 96), torch.randint(2, (2, 1, 64, 96))
    logits = network.episodes(images, masks)
    assert logits.shape == (2, 2, 64, 96)
    logits.square().mean().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    assert torch.equal(network.episodes(images, 1 - masks), logits) != hears


def test_a_crop_hears_the_other_halfs_masks_and_never_its_own():
    network = paper_network()
    images, paint = torch.rand(2, 3, 64, 64), torch.randint(2, (2, 64, 64))
    before = network(images, paint)
    paint[0] = 1 - paint[0]
    after = network(images, paint)
    assert torch.equal(after[0], before[0])
    assert not torch.allclose(after[1], before[1])


def test_the_weighted_cross_entropy_gives_both_labels_the_same_say():
    logits, labels = torch.randn(2, 2, 9, 9), (torch.rand(2, 9, 9) < 0.2).long()
    labels[0, 0] = -1
    chance = logits.softmax(1)[:, 1]
    expected = -(chance[labels == 1].log().mean() + (1 - chance[labels == 0]).log().mean()) / 2
    torch.testing.assert_close(weighted_cross_entropy(logits, labels), expected)
