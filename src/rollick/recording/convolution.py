"""Lowering torch's convolutions, plain and transposed, to the three passes of the kernel."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from rollick.kernels.convolution import FORWARD, IMAGE_GRADIENT, PATCHES_AT_ONCE, WEIGHT_GRADIENT
from rollick.recording.views import NotRecordable, Shape, View, dense_strides

_MOST_SHARES = 16
"""The images are cut into this many, whatever the number of threads, so sums round alike."""
_FEWEST_PATCHES = 256


class _Geometry(NamedTuple):
    """Of a plain convolution. A transposed one is the gradient of such a one's images."""

    images: Shape
    """[batch, channels, height, width], like the next two."""
    weights: Shape
    outputs: Shape
    stride: Sequence[int]
    padding: Sequence[int]

    @property
    def padded(self) -> Shape:
        """The images' shape with their padding, channels last."""
        (batch, channels, height, width), (top, left) = self.images, self.padding
        return batch, height + 2 * top, width + 2 * left, channels

    def inside(self, padded: View) -> View:
        (_, _, height, width), (top, left) = self.images, self.padding
        return padded.narrow(1, top, height).narrow(2, left, width).permute(0, 3, 1, 2)


def _geometry(x: View, weight: View, *options: Any) -> _Geometry:
    stride, padding, dilation, transposed, spare, groups = options
    if len(x.shape) != 4 or groups != 1 or set(dilation) != {1}:
        raise NotRecordable("a convolution is not in two dimensions, or has groups or dilation")
    stride, padding, spare = ([*each, *each][:2] for each in (stride, padding, spare))
    axes = zip(x.shape[2:], weight.shape[2:], stride, padding, spare, strict=True)
    if transposed:
        sizes = [(n - 1) * step + kernel - 2 * pad + more for n, kernel, step, pad, more in axes]
        images = (x.shape[0], weight.shape[1], *sizes)
        return _Geometry(images, weight.shape, x.shape, stride, padding)
    sizes = [(n + 2 * pad - kernel) // step + 1 for n, kernel, step, pad, _ in axes]
    return _Geometry(x.shape, weight.shape, (x.shape[0], weight.shape[0], *sizes), stride, padding)


def forward(x: View, weight: View, bias: View | None, *options: Any) -> View:
    geometry, transposed = _geometry(x, weight, *options), options[3]
    if not transposed:
        return _outputs(geometry, x, weight, bias)
    result = _image_gradient(geometry, x, weight)
    return result + bias.unsqueeze(1).unsqueeze(1) if bias else result


def backward(d: View, x: View, weight: View, _: Any, *options: Any) -> tuple[View, ...]:
    """The gradients of `x`, the weight and the bias. `simplifying` drops any that are unused."""
    geometry, transposed = _geometry(x, weight, *options[:6]), options[3]
    if transposed:
        both = _outputs(geometry, d, weight, None), _weight_gradient(geometry, d, x)
    else:
        both = _image_gradient(geometry, d, weight), _weight_gradient(geometry, x, d)
    return *both, d.reduce("sum", (0, 2, 3), False)


def _outputs(geometry: _Geometry, images: View, weight: View, bias: View | None) -> View:
    code, (batch, filters, height, width) = images.buffer.code, geometry.outputs
    result, weights = (
        code.empty((batch, height, width, filters)),
        weight.permute(2, 3, 1, 0).copied(),
    )
    biases = bias.reshape(filters) if bias else code.zeros(filters)
    _emit(FORWARD, geometry, [result, _padded(geometry, images)], [weights, biases])
    return result.permute(0, 3, 1, 2)


def _image_gradient(geometry: _Geometry, outputs: View, weight: View) -> View:
    code = outputs.buffer.code
    result, zeros = code.full(geometry.padded, 0), code.zeros(weight.size // weight.shape[0])
    by_image, shared = [result, _channels_last(outputs)], [_channels_last(weight), zeros]
    _emit(IMAGE_GRADIENT, geometry, by_image, shared)
    return geometry.inside(result)


def _weight_gradient(geometry: _Geometry, images: View, outputs: View) -> View:
    code, (filters, channels, height, width) = images.buffer.code, geometry.weights
    size = height * width * channels
    parts = code.empty((len(_shares(geometry)), filters * size))
    by_image = [_padded(geometry, images), _channels_last(outputs)]
    _emit(WEIGHT_GRADIENT, geometry, by_image, [code.zeros(size)], parts)
    total = parts.reduce("sum", 0, False)
    return total.reshape(filters, height, width, channels).permute(0, 3, 1, 2)


def _channels_last(view: View) -> View:
    turned = view.permute(0, 2, 3, 1)
    return turned.reshape(*turned.shape)


def _padded(geometry: _Geometry, images: View) -> View:
    """Contiguous and channels last. Floats that were just bytes are read as those."""
    if any(geometry.padding):
        result = images.buffer.code.full(geometry.padded, 0)
        images.buffer.code.copy(geometry.inside(result), images)
        return result
    result = _channels_last(images)
    buffer, offset = result.buffer.origin or (result.buffer, 0)
    return View(buffer, offset + result.offset, result.shape, result.strides)


def _shares(geometry: _Geometry) -> list[tuple[int, int]]:
    """Each one's first image, and how many it has."""
    batch, _, height, width = geometry.outputs
    count = max(1, min(_MOST_SHARES, batch, batch * height * width // _FEWEST_PATCHES))
    bounds = [batch * share // count for share in range(count + 1)]
    return [(start, stop - start) for start, stop in itertools.pairwise(bounds)]


def _emit(
    kind: int, geometry: _Geometry, by_image: list[View], shared: list[View], parts: Any = None
) -> None:
    """The operands are any row of `parts`, those `by_image` and those `shared`, in that order."""
    code, (filters, channels, lines, line) = shared[0].buffer.code, geometry.weights
    image, down, across, _ = dense_strides(geometry.padded)
    has_bytes = any(each.buffer.itemsize == 1 for each in by_image)
    arguments = kind, has_bytes, filters, *geometry.outputs[2:], lines, line * channels, down
    arguments += image, down * geometry.stride[0], across * geometry.stride[1]
    for share, (start, count) in enumerate(_shares(geometry)):
        views = [parts.select(0, share)] if parts else []
        views += [each.narrow(0, start, count) for each in by_image] + shared
        views.insert(1, code.empty((PATCHES_AT_ONCE, lines * line * channels)))
        flat = [each.laid_out((each.size,), (1,)) for each in views]
        code.emit("convolve", [(count, (0,) * 5)], flat, 2, range(5), arguments)
