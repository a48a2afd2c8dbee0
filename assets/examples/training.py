"""Trains a list of layers that ends in a softmax, with Adam on the cross-entropy."""

import numpy as np

INPUT = "image"

_ACTIVATION_MAXIMA = {"RELU": np.inf, "RELU6": 6}


def run_forward(layers, images):
    """Return each layer's output, by name."""
    values = {INPUT: images}
    for layer in layers:
        value = layer.forward(*(values[source] for source in layer.sources))
        if layer.activation in _ACTIVATION_MAXIMA:
            value = value.clip(0, _ACTIVATION_MAXIMA[layer.activation])
        values[layer.name] = value.astype(np.float32)
    return values


def train_layers(layers, images, digits, rng, *, epochs=20, batch_size=32, learning_rate=5e-3):
    parameters = [parameter for layer in layers for parameter in layer.parameters]
    moments = [(np.zeros_like(parameter), np.zeros_like(parameter)) for parameter in parameters]
    batches = [
        batch
        for _ in range(epochs)
        for batch in np.array_split(rng.permutation(len(images)), len(images) // batch_size)
    ]
    for step, batch in enumerate(batches, 1):
        _run_backward(layers, run_forward(layers, images[batch]), digits[batch])
        gradients = (gradient for layer in layers for gradient in layer.gradients)
        decayed_rate = learning_rate * (1 + np.cos(np.pi * step / len(batches))) / 2
        for parameter, gradient, (mean, square) in zip(parameters, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            parameter -= decayed_rate * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)


def _run_backward(layers, values, digits):
    *body, softmax = layers
    # Smoothed targets keep the scores from saturating, so the other classes keep nonzero scores.
    targets = np.eye(10, dtype=np.float32)[digits] * 0.95 + 0.005
    gradients = {softmax.sources[0]: (values[softmax.name] - targets) / len(digits)}
    for layer in reversed(body):
        gradient, value = gradients[layer.name], values[layer.name]
        if layer.activation in _ACTIVATION_MAXIMA:
            gradient = gradient * ((value > 0) & (value < _ACTIVATION_MAXIMA[layer.activation]))
        parts = layer.backward(gradient, *(values[source] for source in layer.sources))
        for source, part in zip(layer.sources, parts, strict=True):
            gradients[source] = gradients.get(source, 0) + part
