import pickle

import pytest
import torch
from torch import nn

from napari_fewshot.device import Hardware
from napari_fewshot.features.quicker import IntegerLinear, quicken

CPU = Hardware(torch.device("cpu"), torch.float32)


@pytest.mark.skipif(not CPU.prefers_integers, reason="this processor multiplies in floating point")
def test_integers_give_each_token_its_product_beside_a_far_larger_one_and_for_the_largest_weights():
    torch.manual_seed(0)
    network, tokens = nn.Sequential(nn.Linear(384, 96)).requires_grad_(False), torch.randn(2, 200, 384) + 5
    tokens[:, 0, 7] = 100
    network[0].weight[0], network[0].weight[1] = 0.05, 0
    expected = network(tokens)
    quicken(network, CPU)
    assert isinstance(network[0], IntegerLinear)
    assert (network(tokens) - expected)[:, 1:].abs().max() < 0.1 * expected.std(1).mean()
    torch.testing.assert_close(pickle.loads(pickle.dumps(network))(tokens[1:]), network(tokens)[1:], atol=1e-4, rtol=0)


def test_bfloat16_is_left_as_it_is():
    quicken(network := nn.Sequential(nn.Linear(4, 4)), Hardware(CPU.device, torch.bfloat16))
    assert isinstance(network[0], nn.Linear)
