"""A terminal debugger for neural-network models. Each name is imported on first use."""

from typing import TYPE_CHECKING, Any

from neurun_viz.core.support.imports import create_lazy_exports

if TYPE_CHECKING:
    from neurun_viz.api import compare as compare
    from neurun_viz.api import diagram as diagram
    from neurun_viz.api import export as export
    from neurun_viz.api import view as view
    from neurun_viz.core.compiler import Plan as Plan
    from neurun_viz.core.compiler import State as State
    from neurun_viz.core.compiler import compile_model
    from neurun_viz.core.console.session import Session as Session
    from neurun_viz.core.debug.debugger import Debugger as Debugger
    from neurun_viz.core.debug.stops import Stop as Stop
    from neurun_viz.core.formats import load as load
    from neurun_viz.core.formats.nnapi import FuseCode as FuseCode
    from neurun_viz.core.formats.nnapi import ModelBuilder as ModelBuilder
    from neurun_viz.core.formats.nnapi import NnapiError as NnapiError
    from neurun_viz.core.formats.nnapi import OperandCode as OperandCode
    from neurun_viz.core.formats.nnapi import OperandUsage as OperandUsage
    from neurun_viz.core.formats.nnapi import OperationCode as OperationCode
    from neurun_viz.core.formats.nnapi import OperationCodeEx as OperationCodeEx
    from neurun_viz.core.formats.nnapi import PaddingCode as PaddingCode
    from neurun_viz.core.formats.nnapi import ResultCode as ResultCode
    from neurun_viz.core.inputs import InputOptions as InputOptions
    from neurun_viz.core.inputs import prepare_inputs as prepare_inputs
    from neurun_viz.core.ir import Model as Model
    from neurun_viz.core.runtime import register_operation as register_operation
    from neurun_viz.core.support.errors import NeurunError as NeurunError
    from neurun_viz.core.support.limits import Limits as Limits

    compile = compile_model
else:
    _get_export, __dir__ = create_lazy_exports(__name__)

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            from importlib.metadata import version

            return version("neurun-viz")
        return _get_export(name)
