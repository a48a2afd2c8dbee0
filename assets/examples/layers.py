"""Layers that numpy can train, each corresponding to one TFLite operation. Features are NHWC."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


class Layer:
    """`sources` names the input layers. `backward` returns a gradient for each, and sets `gradients`."""

    type = ""
    options_table = None
    keeps_scale = False
    """In int8, its inputs and its output share one scale and zero point."""

    def __init__(self, name, *sources, activation="NONE"):
        self.name, self.sources, self.activation = name, sources, activation
        self.parameters, self.gradients = [], []

    def get_options(self):
        return {"fused_activation_function": self.activation}

    def get_constants(self):
        """Return the constant inputs that are not trained, by name."""
        return {}


class WeightedTrainingLayer(Layer):
    channel_axis = 0

    def __init__(self, name, source, shape, rng, activation="NONE"):
        super().__init__(name, source, activation=activation)
        channels = shape[self.channel_axis]
        weights = rng.normal(0, np.sqrt(2 * channels / np.prod(shape)), shape)
        self.parameters = [weights.astype(np.float32), np.zeros(channels, np.float32)]


def _extract_windows(x, size):
    """Return windows with the axes N, H, W, C, window row and window column, with SAME padding."""
    padding = (size // 2, size // 2)
    return sliding_window_view(np.pad(x, ((0, 0), padding, padding, (0, 0))), (size, size), (1, 2))


class Conv(WeightedTrainingLayer):
    type, options_table = "CONV_2D", "Conv2DOptions"

    def get_options(self):
        return {"padding": "SAME", "stride_w": 1, "stride_h": 1, **super().get_options()}

    def forward(self, x):
        weights, bias = self.parameters
        return np.tensordot(_extract_windows(x, weights.shape[1]), weights, ((4, 5, 3), (1, 2, 3))) + bias

    def backward(self, gradient, x):
        weights = self.parameters[0]
        weight_gradient = np.tensordot(gradient, _extract_windows(x, weights.shape[1]), ((0, 1, 2), (0, 1, 2)))
        self.gradients = [weight_gradient.transpose(0, 2, 3, 1), gradient.sum((0, 1, 2))]
        flipped = weights[:, ::-1, ::-1]
        return [np.tensordot(_extract_windows(gradient, weights.shape[1]), flipped, ((3, 4, 5), (0, 1, 2)))]


class Depthwise(Conv):
    type, options_table = "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions"
    channel_axis = 3

    def get_options(self):
        return {"depth_multiplier": 1, **super().get_options()}

    def forward(self, x):
        weights, bias = self.parameters
        return np.einsum("nhwcij,ijc->nhwc", _extract_windows(x, 3), weights[0]) + bias

    def backward(self, gradient, x):
        weight_gradient = np.einsum("nhwcij,nhwc->ijc", _extract_windows(x, 3), gradient)
        self.gradients = [weight_gradient[None], gradient.sum((0, 1, 2))]
        return [np.einsum("nhwcij,ijc->nhwc", _extract_windows(gradient, 3), self.parameters[0][0, ::-1, ::-1])]


class Dense(WeightedTrainingLayer):
    type, options_table = "FULLY_CONNECTED", "FullyConnectedOptions"

    def forward(self, x):
        return x @ self.parameters[0].T + self.parameters[1]

    def backward(self, gradient, x):
        self.gradients = [gradient.T @ x, gradient.sum(0)]
        return [gradient @ self.parameters[0]]


class Concat(Layer):
    type, options_table, keeps_scale = "CONCATENATION", "ConcatenationOptions", True

    def get_options(self):
        return {"axis": 3}

    def forward(self, left, right):
        return np.concatenate((left, right), 3)

    def backward(self, gradient, left, right):
        return np.split(gradient, [left.shape[3]], 3)


class Add(Layer):
    type, options_table = "ADD", "AddOptions"

    def forward(self, left, right):
        return left + right

    def backward(self, gradient, left, right):
        return [gradient, gradient]


def _split_2x2_blocks(x):
    count, height, width, channels = x.shape
    return x.reshape(count, height // 2, 2, width // 2, 2, channels)


def _upsample_2x(x):
    return x.repeat(2, 1).repeat(2, 2)


class AveragePool(Layer):
    type, options_table, keeps_scale = "AVERAGE_POOL_2D", "Pool2DOptions", True

    def get_options(self):
        return {"padding": "VALID", "stride_w": 2, "stride_h": 2, "filter_width": 2, "filter_height": 2}

    def forward(self, x):
        return _split_2x2_blocks(x).mean((2, 4))

    def backward(self, gradient, x):
        return [_upsample_2x(gradient) / 4]


class MaxPool(AveragePool):
    type = "MAX_POOL_2D"

    def forward(self, x):
        return _split_2x2_blocks(x).max((2, 4))

    def backward(self, gradient, x):
        return [_upsample_2x(gradient) * (x == _upsample_2x(self.forward(x)))]


class Flatten(Layer):
    type, keeps_scale = "RESHAPE", True

    def __init__(self, name, source, size):
        super().__init__(name, source)
        self.size = size

    def get_options(self):
        return {}

    def get_constants(self):
        return {"shape": np.array([-1, self.size], np.int32)}

    def forward(self, x):
        return x.reshape(-1, self.size)

    def backward(self, gradient, x):
        return [gradient.reshape(x.shape)]


class ChannelMean(Layer):
    type, options_table = "MEAN", "ReducerOptions"

    def get_options(self):
        return {"keep_dims": True}

    def get_constants(self):
        return {"axes": np.array([1, 2], np.int32)}

    def forward(self, x):
        return x.mean((1, 2), keepdims=True)

    def backward(self, gradient, x):
        return [np.broadcast_to(gradient / (x.shape[1] * x.shape[2]), x.shape)]


class Divide(Layer):
    """Training adds an epsilon to the divisor. The exported operation omits it, which causes the NaN."""

    type, options_table = "DIV", "DivOptions"
    epsilon = 1e-2

    def forward(self, x, divisor):
        return x / (divisor + self.epsilon)

    def backward(self, gradient, x, divisor):
        input_gradient = gradient / (divisor + self.epsilon)
        return [input_gradient, -(input_gradient * self.forward(x, divisor)).sum((1, 2), keepdims=True)]


class Softmax(Layer):
    type, options_table = "SOFTMAX", "SoftmaxOptions"

    def get_options(self):
        return {"beta": 1.0}

    def forward(self, x):
        weights = np.exp(x - x.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True)
