"""The CNN's kernels, against torch's own convolutions."""

import pytest
import torch
from threadpoolctl import ThreadpoolController

from rollick.nets.convolution import CNN


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("shape", [(84, 84, 4), (37, 50, 3), (13, 15, 1), (7, 7, 3), (1, 2, 5)])
@pytest.mark.parametrize("slope", [0.0, 0.1])
def test_outputs_and_gradients(shape, slope, threads, monkeypatch):
    monkeypatch.setattr("rollick.kernels.product.SUITS_THIS_PROCESSOR", True)
    torch.manual_seed(0)
    fast, plain = (CNN(shape, 5, on_kernels=each, slope=slope) for each in (True, False))
    plain.load_state_dict(fast.state_dict())
    images = torch.randn(100, *shape) if slope else torch.randint(256, (100, *shape)).byte()
    weights, outputs = torch.randn(100, 5), [fast(images), plain(images)]
    torch.testing.assert_close(*outputs)
    gradients = [
        torch.autograd.grad((output * weights).mean(), list(network.parameters()))
        for output, network in zip(outputs, (fast, plain), strict=True)
    ]
    # A unit within rounding of zero may be on in one and off in the other.
    for ours, theirs in zip(*gradients, strict=True):
        assert (ours - theirs).norm() < 3e-3 * theirs.norm()


def test_the_kernels_start_no_blas_threads_from_torchs(threads, capfd):
    with ThreadpoolController().limit(limits=2, user_api="blas"):
        CNN((84, 84, 4), 512, on_kernels=True)(torch.rand(100, 84, 84, 4)).sum().backward()
    assert capfd.readouterr() == ("", "")


def test_an_image_of_another_shape_is_refused():
    with pytest.raises(RuntimeError, match="channels"):
        CNN((8, 8, 4), 2, on_kernels=True)(torch.ones(1, 8, 8, 1))


def test_a_weight_that_is_not_a_number_shows_in_the_output():
    network = CNN((8, 8, 1), 2, on_kernels=True)
    network[0].weight.data[0, 0, 0, 0] = torch.nan
    assert network(torch.ones(1, 8, 8, 1, dtype=torch.uint8)).isnan().all()
