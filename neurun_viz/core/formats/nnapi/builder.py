"""The model builder. Each method validates all arguments before it modifies any state."""

from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from neurun_viz.core.formats.domains import assign_domains
from neurun_viz.core.formats.linking import link_operations
from neurun_viz.core.formats.nnapi.codes import (
    NnapiError,
    OperandCode,
    OperandUsage,
    OperationCode,
    OperationCodeEx,
    ResultCode,
    parse_code,
)
from neurun_viz.core.formats.nnapi.operands import DraftOperand, declare_operand
from neurun_viz.core.formats.nnapi.signatures import DraftOperation
from neurun_viz.core.formats.nnapi.translation import translate_operation
from neurun_viz.core.ir import Constant, DataType, Graph, Model, NodeShape, Operand, Operation
from neurun_viz.core.support.arrays import Array


class ModelBuilder:
    """Builds a Model as NNAPI's ANeuralNetworksModel does. An invalid call raises NnapiError."""

    def __init__(self, name: str = "model") -> None:
        self._name = name
        self._operands: list[DraftOperand] = []
        self._operations: list[DraftOperation] = []
        self._inputs: list[int] = []
        self._outputs: list[int] = []
        self._model: Model | None = None

    def add_operand(
        self,
        type: OperandCode | int,
        dimensions: Sequence[int] | None = (),
        *,
        scale: float = 0.0,
        zero_point: int = 0,
        name: str = "",
    ) -> int:
        """Return the operand's index. A dimension of 0 is unknown; `dimensions=None` is an unknown rank."""
        self._check_call(type=type)
        code = parse_code(OperandCode, type)
        self._operands.append(declare_operand(len(self._operands), name, code, dimensions, scale, zero_point))
        return len(self._operands) - 1

    def set_operand_value(self, index: int, value: Any, *, copy: bool | None = None) -> None:
        """Set a constant `value`: an array, bytes or numbers. None omits an optional operand.

        If `copy` is None, values of up to 128 bytes are copied and larger values are referenced.
        """
        self._check_call(index=index)
        operand = self._get_unused_operand(index)
        operand.value = None if value is None else operand.convert(value, copy)
        operand.usage = OperandUsage.CONSTANT

    def add_constant(
        self, type: OperandCode | int, value: Any, *, scale: float = 0.0, zero_point: int = 0, name: str = ""
    ) -> int:
        """`add_operand` with the dimensions of the value, then `set_operand_value`."""
        self._check_call(type=type, value=value)
        dims = value.shape if isinstance(value, np.ndarray) else np.array(value, object).shape
        operand = declare_operand(len(self._operands), name, parse_code(OperandCode, type), dims, scale, zero_point)
        operand.value, operand.usage = operand.convert(value, None), OperandUsage.CONSTANT
        self._operands.append(operand)
        return operand.index

    def add_operation(self, type: OperationCode | int, inputs: Iterable[int], outputs: Iterable[int]) -> int:
        """Return the operation's index. Scalar parameters must already have their values."""
        self._check_call(type=type, inputs=inputs, outputs=outputs)
        return self._add_operation(parse_code(OperationCode, type).name, inputs, outputs)

    def add_operation_ex(self, type: OperationCodeEx | int, inputs: Iterable[int], outputs: Iterable[int]) -> int:
        self._check_call(type=type, inputs=inputs, outputs=outputs)
        return self._add_operation(parse_code(OperationCodeEx, type).name, inputs, outputs)

    def add_model_input(self, index: int) -> None:
        self.identify_inputs_and_outputs([index], [])

    def add_model_output(self, index: int) -> None:
        self.identify_inputs_and_outputs([], [index])

    def identify_inputs_and_outputs(self, inputs: Iterable[int], outputs: Iterable[int]) -> None:
        """Add `inputs` and `outputs` atomically. Each output must already have a producer."""
        self._check_call(inputs=inputs, outputs=outputs)
        sources = self._check_distinct(self._validate_indices(inputs), "model input")
        results = self._check_distinct([*self._outputs, *self._validate_indices(outputs)], "model output")
        for index in sources:
            self._get_unused_operand(index)
        for index in results:
            if not self.is_operation_output(index):
                raise NnapiError(f"%{index} cannot be a model output: no operation writes it yet")
        for index in sources:
            self._operands[index].usage = OperandUsage.MODEL_INPUT
        self._inputs += sources
        self._outputs = results

    def finish(self) -> Model:
        """Link and verify the graph. After a failure, the builder remains modifiable."""
        self._check_call()
        graph = Graph(name=self._name)
        for operand in self._operands:
            graph.add_operand(operand.to_operand())
        graph.inputs, graph.outputs = tuple(self._inputs), tuple(self._outputs)
        operations = [_to_operation(graph, index, draft) for index, draft in enumerate(self._operations)]
        if faults := link_operations(graph, operations):
            raise NnapiError(faults[0].message, ResultCode.BAD_STATE)
        assign_domains(graph)
        self._model = Model((graph,), "nnapi", self._name)
        return self._model

    @property
    def is_finished(self) -> bool:
        return self._model is not None

    @property
    def model(self) -> Model:
        """The Model that `finish` returned."""
        if self._model is None:
            raise NnapiError("the model is not finished", ResultCode.BAD_STATE)
        return self._model

    def has_operand(self, index: int) -> bool:
        return isinstance(index, Integral) and 0 <= index < len(self._operands)

    def operand_size(self, index: int) -> int:
        """Return the byte size, or 0 if the operand does not exist or has an unknown dimension."""
        return (self._operands[index].to_operand().byte_size or 0) if self.has_operand(index) else 0

    def usage(self, index: int) -> OperandUsage:
        return self._get_operand(index).usage

    def is_usage_set(self, index: int) -> bool:
        return self.usage(index) is not OperandUsage.NOT_DEFINED

    def is_operation_output(self, index: int) -> bool:
        return self.usage(index) is OperandUsage.OPERATION_OUTPUT

    def _add_operation(self, name: str, inputs: Iterable[int], outputs: Iterable[int]) -> int:
        sources = [self._get_operand(index) for index in self._validate_indices(inputs)]
        output_indices = self._check_distinct(self._validate_indices(outputs), "output")
        results = [self._get_unused_operand(index) for index in output_indices]
        operation = translate_operation(name, sources, results)
        for operand in results:
            operand.usage = OperandUsage.OPERATION_OUTPUT
        for operand in operation.boolean_operands:
            operand.is_boolean = True
        self._operations.append(operation)
        return len(self._operations) - 1

    def _check_call(self, **required: object) -> None:
        for name, value in required.items():
            if value is None:
                raise NnapiError(f"{name} is None", ResultCode.UNEXPECTED_NULL)
        if self.is_finished:
            raise NnapiError("cannot modify a finished model", ResultCode.BAD_STATE)

    def _get_operand(self, index: int) -> DraftOperand:
        if not self.has_operand(index):
            code = ResultCode.UNEXPECTED_NULL if index is None else ResultCode.BAD_DATA
            raise NnapiError(f"operand {index!r} does not exist", code)
        return self._operands[index]

    def _get_unused_operand(self, index: int) -> DraftOperand:
        if self.is_usage_set(index):
            raise NnapiError(f"%{index} already has the usage {self.usage(index).name}")
        return self._operands[index]

    def _validate_indices(self, indices: Iterable[int]) -> list[int]:
        if not isinstance(indices, Iterable):
            raise NnapiError(f"expected a list of operand indices, got {indices!r}")
        return [self._get_operand(index).index for index in indices]

    @staticmethod
    def _check_distinct(indices: list[int], role: str) -> list[int]:
        for index, count in Counter(indices).items():
            if count > 1:
                raise NnapiError(f"duplicate {role} %{index}")
        return indices


def _to_operation(graph: Graph, index: int, draft: DraftOperation) -> Operation:
    def resolve_operand(source: DraftOperand | Array) -> int:
        if isinstance(source, np.ndarray):
            dtype, shape = DataType.from_numpy(source.dtype), NodeShape(source.shape)
            operand = Operand(graph.next_operand_index, "", dtype, shape, constant=Constant.from_array(source))
            return graph.add_operand(operand)
        if source.is_omitted:
            message = f"#{index} {draft.type} requires the omitted operand %{source.index}"
            raise NnapiError(message, ResultCode.BAD_STATE)
        return source.index

    inputs, outputs = tuple(map(resolve_operand, draft.inputs)), tuple(o.index for o in draft.outputs)
    return Operation(index, draft.type, inputs, outputs, draft.attributes)
