"""Array types and helpers, and lazy sequences."""

from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Dims = tuple[int, ...]


def make_read_only(array: Array) -> Array:
    """Return a read-only view; `array` itself stays writable."""
    view = array.view()
    view.setflags(write=False)
    return view


def freeze_array(array: Array) -> Array:
    """Return `array` read-only, aligned and C-contiguous, as kernels expect. Copies only if needed."""
    return make_read_only(np.require(array, requirements=("C", "A")))


class LazySequence[T](Sequence[T]):
    """Creates an item on each access."""

    def __init__(self, length: int, create_item: Callable[[int], T]) -> None:
        self._length, self._create_item = length, create_item

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, position: int) -> T: ...
    @overload
    def __getitem__(self, position: slice) -> Sequence[T]: ...
    def __getitem__(self, position: int | slice) -> T | Sequence[T]:
        selected = range(self._length)[position]
        return self._create_item(selected) if isinstance(selected, int) else [*map(self._create_item, selected)]
