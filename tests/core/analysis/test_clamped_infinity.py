import numpy as np

import neurun_viz as nv
from tests.support.tflite_writer import TfliteWriter


def test_nan_breakpoint_finds_clamped_division_by_zero(tmp_path):
    writer = TfliteWriter()
    x, y = writer.add_input([3], name="x"), writer.add_input([3], name="y")
    masked = writer.add_tensor([3])
    doubled = writer.add_output([3])
    quotient = writer.add_output([3], name="quotient")
    writer.add_operator("ADD", [x, writer.add_constant(np.float32([0, 0, -np.inf]))], [masked], "AddOptions")
    writer.add_operator("MUL", [masked, writer.add_constant(np.float32([2, 2, 2]))], [doubled], "MulOptions")
    writer.add_operator("DIV", [x, y], [quotient], "DivOptions")
    plan = nv.compile(nv.load(writer.save(tmp_path / "model.tflite")))
    debugger = nv.Debugger(plan, {"x": np.float32([1, 2, 3]), "y": np.float32([1, 0, 1])})
    debugger.add_breakpoint("nan")

    stop = debugger.run()

    assert (stop.operation, stop.operand, stop.element) == (2, "quotient", (1,))
    assert debugger.value("quotient")[1] == np.finfo(np.float32).max
