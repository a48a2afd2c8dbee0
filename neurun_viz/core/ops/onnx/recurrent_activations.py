"""The `activations` attribute of RNN, GRU and LSTM."""

from collections.abc import Callable, Sequence

import numpy as np

from neurun_viz.core.kernels import activations
from neurun_viz.core.kernels.recurrent import Function
from neurun_viz.core.ops.onnx.attribute_checks import require_supported
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError

# Each function with its default alpha and beta, if it has those parameters.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float | None, ...]]] = {
    "sigmoid": (activations.sigmoid, ()),
    "tanh": (np.tanh, ()),
    "relu": (lambda x: np.maximum(x, 0), ()),
    "softsign": (activations.softsign, ()),
    "softplus": (activations.softplus, ()),
    "leakyrelu": (activations.leaky_relu, (0.01,)),
    "thresholdedrelu": (activations.thresholded_relu, (1.0,)),
    "elu": (activations.elu, (1.0,)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "hardsigmoid": (activations.hard_sigmoid, (0.2, 0.5)),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), (None, None)),
}


def resolve_activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Function]:
    """Each parameterized activation consumes the next entries of `alphas` and `betas`."""
    iterators = iter(alphas), iter(betas)
    functions = []
    for name in names:
        require_supported("activation", name.lower(), _ACTIVATIONS)
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = [next(iterator, default) for iterator, default in zip(iterators, defaults, strict=False)]
        if None in parameters:
            raise KernelError(f"activation {name} requires activation_alpha and activation_beta")
        functions.append(_bind_parameters(function, parameters))
    return functions


def _bind_parameters(function: Callable[..., Array], parameters: list[float | None]) -> Function:
    return (lambda x: function(x, *parameters)) if parameters else function
