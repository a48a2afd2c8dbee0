"""Half-precision values are computed in float32 and rounded once, as the CPU runtimes do."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, cast

import numpy as np

from neurun_viz.core.support.arrays import Array


def is_half(x: Array) -> bool:
    """Whether the dtype is float16 or bfloat16, whose numpy kind is void."""
    return x.itemsize == 2 and x.dtype.kind in "fV"


def upcast_half(x: Array) -> Array:
    return x.astype(np.float32) if is_half(x) else x


def upcast_to_native(x: Array) -> Array:
    """Losslessly upcast float16 and ml_dtypes types, for which numpy is slow or lacks kernels."""
    if x.dtype.type is np.float16 or _is_narrow(x.dtype):
        return x.astype(np.int8 if "int" in x.dtype.name else np.float32)
    return x


def _is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ == "ml_dtypes"


@cache
def get_finite_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Return the finite minimum and maximum of a bool, whole-byte integer or floating-point `dtype`."""
    if dtype.kind in "biu":
        return (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if _is_narrow(dtype):
        import ml_dtypes

        max_value = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
    else:
        max_value = float(np.finfo(dtype).max)
    return -max_value, max_value


def compute_in_float32[F: Callable[..., Any]](kernel: F) -> F:
    """If the first argument is half-precision, upcast the arguments and downcast the float32 results."""

    @wraps(kernel)
    def wrapper(x: Array, *args: Any, **kwargs: Any) -> Any:
        if not is_half(x):
            return kernel(x, *args, **kwargs)

        def downcast(result: Array) -> Array:
            return result.astype(x.dtype) if result.dtype == np.float32 else result

        results = kernel(*(upcast_half(a) if isinstance(a, np.ndarray) else a for a in (x, *args)), **kwargs)
        return tuple(map(downcast, results)) if isinstance(results, tuple) else downcast(results)

    return cast(F, wrapper)
