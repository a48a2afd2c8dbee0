"""Serializes reports as strict JSON."""

import json
import math
from typing import Any


def to_json(report: Any) -> str:
    """JSON has no NaN or infinity, so those become the strings "nan", "inf" and "-inf"."""
    return json.dumps(_stringify_nonfinite(report), indent=2, allow_nan=False)


def _stringify_nonfinite(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _stringify_nonfinite(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_stringify_nonfinite(value) for value in item]
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item
