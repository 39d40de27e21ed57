"""ONNX Runtime's engine has an INT8 MatMul and its bias as one kernel."""

import numpy as np
import onnx
import pytest

from enginemill.execution.session import CpuSession
from tests.workbench import Bench, graph, normal, sqnr_db


@pytest.mark.parametrize(
    ("nodes", "bias", "fused"),
    [
        ("p = MatMul(x, w)  y = Add(p, b)", normal(24), True),
        ("p = MatMul(x, w)  y = Add(b, p)", normal(24), True),
        ("p = MatMul(x, w)  y = Add(p, b)", normal(3, 24), False),
        ("p = MatMul(x, w)  q = Add(p, b)  y = Mul(p, q)", normal(24), False),
    ],
)
def test_the_engine_computes_what_the_graph_says(tmp_path, nodes, bias, fused):
    model = graph(
        f"(float[N,3,16] x) => (float[N,3,24] y) {{ {nodes} }}", w=normal(16, 24), b=bias + 5
    )
    # Signed inputs, so that the zero point matters.
    bench = Bench(tmp_path, model, {"x": normal(8, 3, 16)}).build(backend="onnxruntime")
    written = CpuSession(bench.graph, as_written=True).run(bench.inputs)["y"]
    assert sqnr_db(written, bench.run()["y"]) > 100
    kinds = {node.op_type for node in onnx.load(tmp_path / "engine" / "graph.onnx").graph.node}
    # With the 7-bit weights of a CPU without VNNI, the input is smoothed by a Mul.
    assert (kinds - {"Mul"} == {"QuantizeLinear", "MatMulIntegerToFloat"}) == fused
    empty = {"x": np.zeros((0, 3, 16), np.float32)}
    assert CpuSession(tmp_path / "engine" / "graph.onnx").run(empty)["y"].shape == (0, 3, 24)
