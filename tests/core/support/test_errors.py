import pickle

import numpy as np
import pytest

import neurun_viz as nv
from neurun_viz.core.runtime import Executor, StopError
from neurun_viz.core.support.errors import (
    InternalError,
    KernelError,
    UnknownNameError,
    convert_kernel_error,
    suppress_operand_errors,
)
from tests.support.debugging import build_plan


def list_subclasses(base):
    return [base, *(error_type for child in base.__subclasses__() for error_type in list_subclasses(child))]


def test_error_pickle_round_trip():
    plan = build_plan("g (float[N] a, float[M] b) => (float[K] y) { y = Add(a, b) }")
    with pytest.raises(StopError, match="cannot broadcast input shapes 2, 3") as failure:
        Executor(plan).invoke({0: np.ones(2, "f4"), 1: np.ones(3, "f4")})
    errors = [failure.value, UnknownNameError("input", "imag", ["image"]), nv.NnapiError("invalid operand")]
    errors += [
        error_type("message", hint="hint")
        for error_type in list_subclasses(nv.NeurunError)
        if error_type.__init__ is nv.NeurunError.__init__
    ]

    for error in errors:
        restored = pickle.loads(pickle.dumps(error))
        assert (type(restored), str(restored), restored.args) == (type(error), str(error), error.args)
        assert repr(vars(restored)) == repr(vars(error))


@pytest.mark.parametrize("error", [KernelError("invalid"), IndexError(), convert_kernel_error(ValueError())])
def test_suppress_operand_errors_ignores_invalid_operands(error):
    with suppress_operand_errors():
        raise error


def test_suppress_operand_errors_reports_bug():
    bug = AttributeError("injected")
    with pytest.raises(InternalError) as failure, suppress_operand_errors(), suppress_operand_errors():
        raise bug
    assert failure.value.__cause__ is bug
