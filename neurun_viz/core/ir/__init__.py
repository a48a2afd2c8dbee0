"""The intermediate representation: graphs of operations over operands."""

from neurun_viz.core.ir.datatype import DataType
from neurun_viz.core.ir.graph import Graph
from neurun_viz.core.ir.model import Fault, Model, Normalization, Signature
from neurun_viz.core.ir.operand import Constant, Operand, OperandRef, ParentInfo, Use
from neurun_viz.core.ir.operation import Operation, OperationRef
from neurun_viz.core.ir.quantization import Quantization
from neurun_viz.core.ir.semantics import AudioFormat, BoxFormat, Detector, Labels
from neurun_viz.core.ir.shape import Domain, NodeShape

__all__ = [
    "AudioFormat",
    "BoxFormat",
    "Constant",
    "DataType",
    "Detector",
    "Domain",
    "Fault",
    "Graph",
    "Labels",
    "Model",
    "NodeShape",
    "Normalization",
    "Operand",
    "OperandRef",
    "Operation",
    "OperationRef",
    "ParentInfo",
    "Quantization",
    "Signature",
    "Use",
]
