import torch

from napari_fewshot.gp import GaussianProcess
from napari_fewshot.planes.gp_unet import ConvEncoder, Decoder, GPUNet


def paper_network():
    """The paper's six levels and its GP, at an eighth of its width."""
    torch.manual_seed(0)
    widths = [4, 8, 16, 32, 64, 128]
    skips = widths[-2::-1]
    return GPUNet(
        ConvEncoder(3, widths, depth=2, first_stride=1),
        ConvEncoder(2, [1, 2, 4, 8, 8, 8], depth=2, first_stride=1),
        Decoder(8 + 25, skips, skips, [2] * 5, outputs=2, last_stride=1),
        GaussianProcess(length=128**0.5, noise=0.1),
        labels=2,
    )


def test_the_papers_network_is_built_from_the_same_parts_and_all_of_them_learn():
    network = paper_network()
    logits = network(torch.rand(4, 3, 64, 96), torch.randint(2, (4, 64, 96)))
    assert logits.shape == (4, 2, 64, 96)
    logits.square().mean().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in network.parameters())


def test_a_crop_hears_the_other_halfs_masks_and_never_its_own():
    network = paper_network().eval()
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
    images, paint = torch.rand(2, 3, 64, 64), torch.randint(2, (2, 64, 64))
    before = network(images, paint)
    paint[0] = 1 - paint[0]
    after = network(images, paint)
    assert torch.equal(after[0], before[0])
    assert not torch.allclose(after[1], before[1])
