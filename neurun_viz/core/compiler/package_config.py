"""The compiler settings in an nnpackage's config, which are named after onert's environment variables."""

import re
from collections.abc import Iterable
from dataclasses import replace

from neurun_viz.core.compiler.overrides import check_overrides, parse_overrides
from neurun_viz.core.compiler.planners import DEFAULT_PLANNER, PLANNERS
from neurun_viz.core.compiler.target import HOST, Override, Target, normalize_name
from neurun_viz.core.compiler.target_file import LAYOUTS, TARGETS, load_target
from neurun_viz.core.ir import Model
from neurun_viz.core.support.errors import NeurunError

_OVERRIDE_PREFIX = "OP_BACKEND_"
_SOURCE = "the package's config"
# onert's operation names that differ from the TFLite types.
_ONERT_OPERATION_TYPES = {
    "allops": ("*",),
    "binaryarithmetic": ("ADD", "SUB", "MUL", "DIV"),
    "pool2d": ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"),
    "avgpool2d": ("AVERAGE_POOL_2D",),
    "elementwiseactivation": ("RELU", "RELU6", "RELU_N1_TO_1", "LEAKY_RELU", "ELU", "LOGISTIC", "TANH"),
    "elementwisebinary": ("MAXIMUM", "MINIMUM", "FLOOR_DIV", "FLOOR_MOD", "LOGICAL_AND", "LOGICAL_OR"),
    "comparison": ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"),
    "reduce": ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL"),
    "concat": ("CONCATENATION",),
}


class PackageConfig:
    """Invalid values are ignored with a note, so that a package loads with any config."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._values = {key.strip().upper(): value.strip().strip('"') for key, value in model.config.items()}
        self.notes: list[str] = []

    @property
    def disables_compile(self) -> bool:
        return self._values.get("DISABLE_COMPILE", "").lower() not in ("", "0", "false", "no", "off")

    def get_planner(self) -> str:
        return self._get_choice("CPU_MEMORY_PLANNER", PLANNERS) or DEFAULT_PLANNER

    def build_target(self) -> Target:
        requests = self._get_override_texts()
        requested_names = [HOST, *(text.rpartition("=")[2] for text in requests)]
        if self._values.get("BACKENDS"):
            requested_names = re.split("[;,]", self._values["BACKENDS"])
        names = []
        for name in dict.fromkeys(name.strip().lower() for name in requested_names if name.strip()):
            if name in TARGETS:
                names.append(name)
            else:
                self.notes.append(f"{_SOURCE}: ignored unsupported backend {name!r}")
        names = names or [HOST]
        overrides = tuple(override for text in requests for override in self._parse_override(text, names))
        if names == [HOST] and not overrides:
            return load_target(HOST)
        backends = [load_target(name).backends[0] for name in names]
        if layout := self._get_choice("ACL_LAYOUT", LAYOUTS):
            backends = [replace(b, layout=layout) if b.name.startswith("acl_") else b for b in backends]
        self.notes.append(f"{_SOURCE} selects the backends {', '.join(names)}")
        return Target(";".join(names), tuple(backends), f"From {_SOURCE}", overrides)

    def _get_choice(self, key: str, known: Iterable[str]) -> str | None:
        value = self._values.get(key)
        if not value:
            return None
        match = next((name for name in known if normalize_name(name) == normalize_name(value)), None)
        outcome = f"sets {key} to {match}" if match else f"has unknown {key}={value!r}; ignored"
        self.notes.append(f"{_SOURCE} {outcome}")
        return match

    def _get_override_texts(self) -> list[str]:
        texts = []
        for key, value in self._values.items():
            selector = key.removeprefix(_OVERRIDE_PREFIX)
            if selector == key or not value:
                continue
            if selector == "MAP":
                # Reversed: the first duplicate takes precedence in the map, but the last among overrides.
                texts += [entry for entry in reversed(value.split(";")) if entry.strip()]
            else:
                types = _ONERT_OPERATION_TYPES.get(normalize_name(selector), (selector,))
                texts += [f"{name}={value}" for name in types]
        return texts

    def _parse_override(self, text: str, backends: list[str]) -> list[Override]:
        try:
            overrides = parse_overrides([text], backends, _SOURCE)
            list(check_overrides(overrides, self._model))
        except NeurunError as error:
            self.notes.append(f"{error.message}; ignored")
            return []
        return overrides
