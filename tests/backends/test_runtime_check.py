from dataclasses import replace

import numpy as np
import onnx
import pytest

from enginemill import InputError
from enginemill.backends import runtime_check
from enginemill.backends.onnxruntime import OnnxRuntimeBackend
from enginemill.backends.openvino import tuning
from enginemill.backends.registry import get_backend
from tests.backends.checking import checked
from tests.workbench import BACKENDS, PLAIN, Bench, graph, normal

ROWS = "float[N,16]"


class Misreading(OnnxRuntimeBackend):
    """A runtime that takes one operator for another."""

    def __init__(self, written, computed):
        self.written, self.computed, self.builds = written, computed, 0

    def build(self, request, folder):
        self.builds += 1
        model = onnx.load(request.graph)
        for node in model.graph.node:
            node.op_type = self.computed if node.op_type == self.written else node.op_type
        onnx.save(model, misread := folder.parent / "misread.onnx")
        return super().build(replace(request, graph=misread), folder)


def chain(tmp_path, layers, middle):
    steps = [
        f"m{i} = MatMul(t{i}, w{i})  t{i + 1} = {middle if i == 2 else 'Tanh'}(m{i})"
        for i in range(layers)
    ]
    weights = {f"w{i}": normal(16, 16, seed=i, scale=0.4) for i in range(layers)}
    model = graph(f"({ROWS} t0) => ({ROWS} t{layers}) {{ {'  '.join(steps)} }}", **weights)
    return Bench(tmp_path, model, {"t0": normal(64, 16)})


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_fault_is_traced_to_its_node_and_leaves_no_engine(tmp_path, precision):
    bench = chain(tmp_path, 6, "Sin").build(precision, "onnxruntime", **PLAIN)
    with pytest.raises(InputError, match=r"ONNX Runtime is at fault.* Sin node 't3_node'"):
        checked(bench, Misreading("Sin", "Cos"))
    assert not (tmp_path / "engine").exists()


def test_a_wrong_shape_is_a_fault(tmp_path):
    model = graph("(float[4,2,3] x) => (float[4,6] y) { f = Flatten(x)  y = Relu(f) }")
    bench = Bench(tmp_path, model, {"x": normal(4, 2, 3)}, export=False, dynamic=False)
    with pytest.raises(InputError, match=r"Flatten node 'f_node'.*\[4, 2, 3\] in place of \[4, 6"):
        checked(bench.build("fp32", "onnxruntime"), Misreading("Flatten", "Identity"))


def test_an_attention_mask_does_not_hide_a_fault(tmp_path):
    model = graph(
        f"""({ROWS} x, int64[N,16] mask) => ({ROWS} y) {{
            seen = Cast<to=1>(mask)  hidden = Sub(one, seen)  bias = Mul(hidden, lowest)
            scores = Add(x, bias)  p = Softmax(scores)  y = Sin(p) }}""",
        one=np.float32(1),
        lowest=np.float32(-1e30),
    )
    bench = Bench(tmp_path, model, {"x": normal(4, 16), "mask": np.ones((4, 16), np.int64)})
    with pytest.raises(InputError, match="'y_node'"):
        checked(bench.build("fp32", "onnxruntime"), Misreading("Sin", "Tan"))


def test_openvinos_own_fault_with_tied_weights_is_found(tmp_path, monkeypatch):
    image = "float[N,8,6,6]"
    body = "a = Conv(x, w)  b = Tanh(a)  c = ConvTranspose(b, w)  y = Sin(c)"
    model = graph(f"({image} x) => ({image} y) {{ {body} }}", w=normal(8, 8, 1, 1))
    bench = Bench(tmp_path, model, {"x": normal(2, 8, 6, 6)}).build("fp32", "openvino")
    checked(bench)
    monkeypatch.setattr(tuning, "tune", lambda model: None)
    if bench.sqnr_db() > 60:
        pytest.skip("This release of OpenVINO does not have the fault on this CPU.")
    with pytest.raises(InputError, match=r"OpenVINO is at fault.* ConvTranspose node 'c_node'"):
        checked(bench)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    "attributes",
    ['mode="cubic", exclude_outside=1', 'mode="cubic", antialias=1', 'mode="linear", antialias=1'],
)
def test_a_resize_that_openvino_gets_wrong_is_refused(tmp_path, attributes, precision):
    text = f"(float[1,2,13,11] x) => (float[1,2,8,16] y) {{ y = Resize<{attributes}>(x, , , s) }}"
    bench = Bench(tmp_path, graph(text, s=[1, 2, 8, 16]), {"x": normal(1, 2, 13, 11)})
    checked(bench.build(precision, "onnxruntime"))
    with pytest.raises(InputError, match=r"OpenVINO is at fault.* Resize node 'y_node'"):
        checked(bench.build(precision, "openvino"))


def test_a_sound_engine_is_built_once(tmp_path):
    backend = Misreading("Sin", "Sin")
    checked(chain(tmp_path, 6, "Sin").build("int8", "onnxruntime", **PLAIN), backend)
    assert backend.builds == 1


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_network_that_magnifies_rounding_is_not_refused(tmp_path, precision):
    steps = "  ".join(f"m{i} = MatMul(t{i}, w)  t{i + 1} = Sin(m{i})" for i in range(24))
    model = graph(f"({ROWS} t0) => ({ROWS} t24) {{ {steps} }}", w=normal(16, 16))
    bench = Bench(tmp_path, model, {"t0": normal(64, 16)})
    assert checked(bench.build(precision, "openvino", **PLAIN)).precision == precision
    assert bench.sqnr_db() < 20


@pytest.mark.parametrize("backend", BACKENDS[1:])
@pytest.mark.parametrize(
    "body",
    [
        "r = RandomUniformLike(x)  y = Add(x, r)",
        "l = Log(x)  s = Sub(l, three)  r = Sqrt(s)  y = Relu(r)",
        "a = Mul(x, big)  b = Cast<to=2>(a)  y = Cast<to=1>(b)",
        "r = Relu(x)  v, i = TopK(r, k)  y = Cast<to=1>(i)",
        "a = Mul(x, three)  b = Round(a)  c = Div(b, tenth)  y = Floor(c)",
        "a = Mul(x, ten)  s = Sigmoid(a)  t = Add(s, tiny)  y = Log(t)",
        "h = Cast<to=10>(x)  e = Exp(h)  f = Exp(e)  g = Div(h, f)  y = Cast<to=1>(g)",
    ],
    ids=["random", "nan", "overflow", "ties", "floor", "tails", "half overflow"],
)
def test_what_runtimes_are_free_to_do_is_not_refused(tmp_path, body, backend):
    numbers = {"three": 3, "ten": 10, "tenth": 0.7, "big": 1000, "tiny": 1e-20}
    constants = {name: np.float32(number) for name, number in numbers.items()}
    model = graph(f"({ROWS} x) => ({ROWS} y) {{ {body} }}", k=[16], **constants)
    bench = Bench(tmp_path, model, {"x": normal(64, 16)}, export=False)
    assert checked(bench.build("fp32", backend)).backend == backend


def test_a_model_that_takes_no_made_up_inputs_is_built_and_said_to_be_unchecked(tmp_path, caplog):
    model = graph("(float[8] x, int64[2] to) => (float[A,B] y) { y = Reshape(x, to) }")
    bench = Bench(tmp_path, model, {"x": normal(8), "to": np.int64([2, 4])}, dynamic=False)
    with caplog.at_level("INFO", runtime_check.__name__):
        checked(bench.build("fp32"), get_backend("onnxruntime"))
    assert "not checked against its graph" in caplog.text
