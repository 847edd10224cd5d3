"""The standard CNN, recorded, against torch's own layers."""

import numpy as np
import pytest
import torch

from rollick.nets.convolution import CNN, pixels
from rollick.recording.backend import Backend, Recorded


def recorded(function, threads=1):
    backend = Backend("kernels", torch.device("cpu"), threads, is_required=True)
    return Recorded(function, backend, "the CNN")


@pytest.mark.parametrize("shape", [(84, 84, 4), (37, 50, 3), (13, 15, 1), (7, 7, 3), (1, 2, 5)])
@pytest.mark.parametrize("slope", [0.0, 0.1])
def test_outputs_and_gradients(shape, slope):
    torch.manual_seed(0)
    network, weights = CNN(shape, 5, slope=slope), torch.randn(50, 5)
    images = torch.randn(50, *shape) if slope else torch.randint(256, (50, *shape)).byte()

    def with_gradients(outputs):
        named = dict(network.named_parameters())
        gradients = torch.autograd.grad((outputs * weights).mean(), list(named.values()))
        return dict(zip(named, gradients, strict=True)) | {"outputs": outputs.detach()}

    expected = with_gradients(torch.nn.Sequential.forward(network, pixels(images)))
    ours, threaded = (
        recorded(lambda given: with_gradients(network(given["x"])), threads)({"x": images.numpy()})
        for threads in (1, 3)
    )
    np.testing.assert_equal(threaded, ours)
    np.testing.assert_allclose(ours["outputs"], expected["outputs"], atol=1e-5)
    # A unit within rounding of zero may be on in one and off in the other.
    for name, theirs in expected.items():
        assert np.linalg.norm(ours[name] - theirs.numpy()) < 3e-3 * theirs.norm()


def outputs_of(network, images):
    return recorded(lambda given: {"y": network(given["x"])})({"x": images})["y"]


def test_centered_filters_see_contrast_and_not_brightness():
    network = CNN((2, 2, 1), 1, is_centered=True)
    for parameter in network.parameters():
        parameter.data.zero_()
    # One path of weights 1 leads from the first filter to the output.
    for layer in (network[0], network[2], network[4], network[-1]):
        layer.weight.data[(0,) * layer.weight.ndim] = 1
    images = np.array([[51, 0, 0, 0], [151, 100, 100, 100], [200] * 4], np.uint8)
    outputs = outputs_of(network, images.reshape(3, 2, 2, 1))
    np.testing.assert_allclose(outputs[:, 0], [0.6, 0.6, 0], atol=1e-5)  # 4 (1 - 1/4) 51 / 255

    def gradient(given):
        return {"w": torch.autograd.grad(network(given["x"]).sum(), network[0].weight)[0]}

    ours = recorded(gradient)({"x": images[1].reshape(1, 2, 2, 1)})["w"]
    np.testing.assert_allclose(ours[0].ravel(), [0.6, -0.2, -0.2, -0.2], atol=1e-5)


def test_an_image_of_another_shape_is_refused():
    with pytest.raises(RuntimeError, match="channels"):
        outputs_of(CNN((8, 8, 4), 2), np.ones((1, 8, 8, 1), np.float32))


def test_a_weight_that_is_not_a_number_shows_in_the_output():
    network = CNN((8, 8, 1), 2)
    network[0].weight.data[0, 0, 0, 0] = torch.nan
    assert np.isnan(outputs_of(network, np.ones((1, 8, 8, 1), np.uint8))).all()
