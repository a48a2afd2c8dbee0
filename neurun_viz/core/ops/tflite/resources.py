"""Resource variables and hash tables. A handle contains the resource's name in RunState."""

import numpy as np

from neurun_viz.core.ir import DataType
from neurun_viz.core.ops.checks import require_shape
from neurun_viz.core.ops.definition import Kind
from neurun_viz.core.ops.registry import TFLITE
from neurun_viz.core.ops.state import HIDDEN_PREFIX, RunState
from neurun_viz.core.support.arrays import Array
from neurun_viz.core.support.errors import KernelError


def _get_name(handle: Array) -> str:
    # Early converters identified resources by int32 constants.
    return str(handle.item()) if handle.dtype.kind == "U" else f"resource {handle.item()}"


@TFLITE.kernel("VAR_HANDLE", Kind.STATE, variable_access="handle")
def var_handle(*, container: str | None = None, shared_name: str | None = None) -> Array:
    name = f"{container}/{shared_name or ''}" if container else shared_name or "(unnamed)"
    return np.array(name.replace(HIDDEN_PREFIX, r"\0"))


@TFLITE.kernel("READ_VARIABLE", Kind.STATE, dynamic_shape=True, variable_access="read")
def read_variable(handle: Array, *, state: RunState) -> Array:
    value = state.read(_get_name(handle))
    if value is None:
        raise KernelError(f"variable {_get_name(handle)!r} is read before it is assigned")
    return value


@TFLITE.kernel("ASSIGN_VARIABLE", Kind.STATE, variable_access="write")
def assign_variable(handle: Array, value: Array, *, state: RunState) -> tuple[()]:
    state.write(_get_name(handle), value)
    return ()


@TFLITE.kernel("HASHTABLE", Kind.STATE, ignores=("key_dtype", "value_dtype"))
def hashtable(*, table_id: int = 0) -> Array:
    return np.array(f"table {table_id}")


def _read_table(handle: Array, state: RunState) -> tuple[Array, Array] | None:
    """Return the sorted keys and their values, or None before HASHTABLE_IMPORT."""
    keys, values = state.read(f"{_get_name(handle)} keys"), state.read(f"{_get_name(handle)} values")
    return None if keys is None or values is None else (keys, values)


def _lookup_rows(queries: Array, keys: Array, values: Array, default: Array) -> tuple[Array, Array]:
    """Return the row of `values` for each query, and a mask of the queries that are in the sorted `keys`."""
    if queries.dtype.kind != keys.dtype.kind:
        expected, actual = DataType.from_numpy(keys.dtype), DataType.from_numpy(queries.dtype)
        raise KernelError(f"keys: expected type {expected}, got {actual}")
    rows = np.searchsorted(keys, queries)
    hits = np.searchsorted(keys, queries, "right") > rows
    return np.concatenate([values, default[None]])[np.where(hits, rows, -1)], hits


@TFLITE.kernel("HASHTABLE_IMPORT", Kind.STATE)
def hashtable_import(handle: Array, keys: Array, values: Array, *, state: RunState) -> tuple[()]:
    """Later imports are ignored. Of duplicate keys, the first is used."""
    require_shape("values", values, keys.shape)
    if _read_table(handle, state) is None:
        unique, first = np.unique(keys, return_index=True)
        state.write(f"{_get_name(handle)} keys", unique)
        state.write(f"{_get_name(handle)} values", values.ravel()[first])
    return ()


@TFLITE.kernel("HASHTABLE_FIND", Kind.STATE)
def hashtable_find(handle: Array, queries: Array, default: Array, *, state: RunState) -> Array:
    table = _read_table(handle, state)
    if table is None:
        raise KernelError(f"{_get_name(handle)} is read before HASHTABLE_IMPORT initializes it")
    return _lookup_rows(queries, *table, np.asarray(default.flat[0]))[0]


@TFLITE.kernel("HASHTABLE_SIZE", Kind.STATE)
def hashtable_size(handle: Array, *, state: RunState) -> Array:
    table = _read_table(handle, state)
    return np.array([0 if table is None else len(table[0])], np.int64)


@TFLITE.kernel("HASHTABLE_LOOKUP", Kind.MOVEMENT, types=(DataType.INT32,))
def hashtable_lookup(queries: Array, keys: Array, values: Array) -> tuple[Array, Array]:
    if len(keys) != len(values):
        raise KernelError(f"values: expected {len(keys)} rows (one per key), got {len(values)}")
    if np.any(keys[1:] <= keys[:-1]):
        raise KernelError(f"keys must be strictly ascending, got {keys}")
    rows, hits = _lookup_rows(queries, keys, values, np.zeros(values.shape[1:], values.dtype))
    return rows, hits.astype(np.uint8)
