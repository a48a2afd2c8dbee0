"""Resolves compiler settings from the caller's arguments, the nnpackage config and the defaults."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypedDict

from neurun_viz.core.compiler.overrides import check_overrides, parse_overrides
from neurun_viz.core.compiler.package_config import PackageConfig
from neurun_viz.core.compiler.planners import PLANNERS
from neurun_viz.core.compiler.target import Override, Target
from neurun_viz.core.compiler.target_file import load_target, resolve_name
from neurun_viz.core.ir import Model
from neurun_viz.core.support.files import StrPath


class CompileArguments(TypedDict, total=False):
    """The arguments of `compile_model`; None selects the default."""

    target: Target | StrPath | None
    planner: str | None
    overrides: Iterable[str]
    interpret: bool


@dataclass(frozen=True)
class CompilerSettings:
    target: Target
    planner: str
    overrides: tuple[Override, ...]
    """The caller's overrides, which take precedence over `target.overrides`."""
    interpret_reason: str | None
    notes: tuple[str, ...]
    arguments: CompileArguments

    @classmethod
    def resolve(cls, model: Model, arguments: CompileArguments) -> CompilerSettings:
        config = PackageConfig(model)
        target_arg, planner_arg = arguments.get("target"), arguments.get("planner")
        target = config.build_target() if target_arg is None else load_target(target_arg)
        planner = config.get_planner() if planner_arg is None else resolve_name(planner_arg, "planner", PLANNERS)
        texts = arguments.get("overrides", ())
        overrides = parse_overrides([texts] if isinstance(texts, str) else texts, target.backends_by_name)
        # Targets are shared between models, so notes about unused operation types are discarded.
        list(check_overrides(target.overrides, model))
        notes = (*config.notes, *check_overrides(overrides, model))
        interpret_reason = None
        if arguments.get("interpret"):
            interpret_reason = "compilation is disabled"
        elif target_arg is None and planner_arg is None and config.disables_compile:
            interpret_reason = "the package's config sets DISABLE_COMPILE"
        resolved: CompileArguments = {
            **arguments,
            "target": None if target_arg is None else target,
            "overrides": [override.text for override in overrides],
        }
        return cls(target, planner, tuple(overrides), interpret_reason, notes, resolved)

    def with_changes(self, model: Model, changes: CompileArguments) -> CompilerSettings:
        """Apply `changes`. Existing overrides are retained if the new target has their backend."""
        if unknown := changes.keys() - CompileArguments.__optional_keys__:
            raise TypeError(f"unknown compiler setting {min(unknown)!r}")
        if "overrides" in changes:
            return self.resolve(model, {**self.arguments, **changes})
        base = self.resolve(model, {**self.arguments, **changes, "overrides": ()})
        retained = [override.text for override in self.overrides if override.backend in base.target.backends_by_name]
        dropped = (
            f"dropped the override {override.text!r}: {base.target.name} has no such backend"
            for override in self.overrides
            if override.text not in retained
        )
        settings = self.resolve(model, {**base.arguments, "overrides": retained})
        return replace(settings, notes=(*settings.notes, *dropped))
