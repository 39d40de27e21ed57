"""An engine's files give the answers that we vouch for in a plain runtime, without `load`."""

import numpy as np
import onnxruntime as ort
import openvino as ov
import pytest

import enginemill
from enginemill.backends import cpu
from enginemill.backends.openvino import tuning
from tests.workbench import PLAIN, Bench, graph, normal, sqnr_db

IMAGE = "float[N,8,6,6]"
POOLED = "<kernel_shape=[3,3], pads=[1,1,1,1]>"
WEIGHTS = {"w": normal(8, 8, 1, 1), "twin": normal(8, 8, 1, 1), "m": normal(6, 6), "twice": 2}
WEIGHTS |= {"slopes": normal(8, 1, 1), "channels": [1]}
OPENVINO_FAULTS = {
    "tied": "a = Conv(x, w)  b = Tanh(a)  y = ConvTranspose(b, w)",
    "equal": "a = Conv(x, w)  b = Tanh(a)  y = ConvTranspose(b, twin)",
    "tied thrice": "a = Conv(x, w)  b = Tanh(a)  c = Conv(b, w)  d = Tanh(c)  "
    "y = ConvTranspose(d, w)",
    "tied in a loop": f"""first = Conv(x, w)  y = Loop(twice, , first) <body = step
        (int64 i, bool go, {IMAGE} v) => (bool on, {IMAGE} next) {{
            on = Identity(go)  a = Conv(v, w)  b = Tanh(a)  next = ConvTranspose(b, w) }}>""",
    "average pool": f"a = MatMul(x, m)  y = AveragePool{POOLED}(a)",
    "max pool": f"a = MatMul(x, m)  b = Relu(a)  y = MaxPool{POOLED}(b)",
    "slopes": "a = MatMul(x, m)  b = Tanh(a)  y = PRelu(b, slopes)",
    "broadcast": "a = ReduceMax(x, channels)  b = Mul(slopes, a)  y = Conv(b, w)",
    "broadcast quotient": "a = ReduceMax(x, channels)  b = Div(a, slopes)  y = ConvTranspose(b, w)",
    "attention": "a = MatMul(x, m)  b = Softmax(a)  y = MatMul(b, x)",
    "bent attention": "a = MatMul(x, m)  b = Tanh(a)  c = Softmax(b)  y = MatMul(c, x)",
}


def faulty(tmp_path, fault):
    model = graph(f"({IMAGE} x) => ({IMAGE} y) {{ {OPENVINO_FAULTS[fault]} }}", **WEIGHTS)
    return Bench(tmp_path, model, {"x": normal(16, 8, 6, 6)})


def plain_openvino(bench):
    model = bench.folder / "engine/model.xml"
    return ov.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("fault", OPENVINO_FAULTS)
def test_the_saved_model_holds_the_repairs(tmp_path, fault, precision):
    bench = faulty(tmp_path, fault).build(precision, "openvino")
    ours = bench.run()["y"]
    assert sqnr_db(bench.reference()["y"], ours) > (90 if precision == "fp32" else 22)
    np.testing.assert_array_equal(plain_openvino(bench)(bench.inputs)["y"], ours)


@pytest.mark.parametrize("fault", ["tied", "average pool", "attention"])
def test_an_engine_saved_without_the_repairs_gets_them_on_loading(tmp_path, monkeypatch, fault):
    bench = faulty(tmp_path, fault).build("fp32" if fault == "tied" else "int8", "openvino")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(tuning, "tune", lambda model: None)
        bench.engine().close()
    with enginemill.load(bench.folder / "engine") as engine:
        assert sqnr_db(bench.reference()["y"], engine.run(bench.inputs)["y"]) > 25


def test_tied_weights_are_stored_once_and_run_in_int8(tmp_path):
    tensor = "float[N,256,2,2]"
    text = f"({tensor} x) => ({tensor} y) {{ a = Conv(x, w)  b = Tanh(a)  y = Conv(b, w) }}"
    model = graph(text, w=normal(256, 256, 1, 1, scale=0.06))
    bench = Bench(tmp_path, model, {"x": normal(8, 256, 2, 2)})
    with bench.build("int8", "openvino", **PLAIN).engine() as engine:
        layers = engine.runner.layers(bench.inputs)
    assert [run.precision for run in layers if run.kind == "Convolution"] == ["int8"] * 2
    assert (tmp_path / "engine/model.bin").stat().st_size < 1.2 * 256 * 256


def test_the_saved_model_turns_dynamic_quantization_off(tmp_path):
    bench = faulty(tmp_path, "max pool")
    bench.build("fp32", "openvino").engine().close()
    compiled = plain_openvino(bench)
    assert compiled.get_property("DYNAMIC_QUANTIZATION_GROUP_SIZE") == 0
    assert compiled.get_property("KV_CACHE_PRECISION") == ov.Type.f32


def test_without_vnni_the_saved_model_holds_convolutions_for_matmuls(tmp_path, monkeypatch):
    text = "(float[N,T,16] x) => (float[N,T,8] y) { y = MatMul(x, w) }"
    bench = Bench(tmp_path, graph(text, w=normal(16, 8)), {"x": normal(4, 5, 16)})
    monkeypatch.setattr(cpu, "lacks_vnni", lambda: True)
    with bench.build(backend="openvino").engine() as engine:
        ran = {(run.kind, run.precision) for run in engine.runner.layers(bench.inputs)}
    assert ("Convolution", "int8") in ran
    assert 'type="MatMul"' not in (tmp_path / "engine/model.xml").read_text()
    outputs = plain_openvino(bench)(bench.inputs)["y"]
    monkeypatch.setattr(cpu, "lacks_vnni", lambda: False)
    np.testing.assert_allclose(outputs, bench.run()["y"], atol=1e-4)


@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul(x, w)  y = MatMul(a, v)",
        "a = Gemm(x, w, b)  r = Relu(a)  c = Gemm(r, v, b)  s = Tanh(c)  y = Gemm(s, w, b)",
    ],
)
def test_a_small_perceptron_is_right_in_int8(tmp_path, body, rows):
    weights = {"w": normal(16, 16, scale=0.25), "v": normal(16, 16, seed=1, scale=0.25)}
    model = graph(f"(float[N,16] x) => (float[N,16] y) {{ {body} }}", b=normal(16), **weights)
    bench = Bench(tmp_path, model, {"x": normal(64, 16)}).build("int8", "openvino")
    assert bench.sqnr_db({"x": bench.inputs["x"][:rows]}) > 25


@pytest.mark.parametrize("tail", ["y = Identity(h)", "y = Add(h, b)", "y = Relu(h)"])
def test_a_vector_stays_a_vector(tmp_path, tail):
    text = f"(float[16] x) => (float[8] y) {{ h = MatMul(x, w)  {tail} }}"
    samples = [{"x": normal(16, seed=seed)} for seed in range(8)]
    bench = Bench(tmp_path, graph(text, w=normal(16, 8), b=normal(8)), *samples, dynamic=False)
    assert bench.build("int8", "openvino").run()["y"].shape == (8,)
    assert bench.summary["int8_nodes"] == 1
    assert bench.sqnr_db() > 30


@pytest.mark.parametrize("offset", [0, 1000])
def test_onnxruntimes_defaults_give_the_same_answers(tmp_path, offset):
    """We turn one fusion off, for speed. Before 1.30 it also lost precision far from zero."""
    tensor = "float[2,8,64]"
    body = "a = Add(x, z)  y = LayerNormalization(a, g)"
    text = f"({tensor} x, {tensor} z) => ({tensor} y) {{ {body} }}"
    inputs = {"x": normal(2, 8, 64) + offset, "z": normal(2, 8, 64, seed=1)}
    bench = Bench(tmp_path, graph(text, g=normal(64)), inputs, dynamic=False)
    ours = bench.build("fp32", "onnxruntime").run()["y"]
    (plain,) = ort.InferenceSession(tmp_path / "engine/graph.onnx").run(None, inputs)
    np.testing.assert_allclose(plain, ours, atol=1e-5 + offset * 1e-6)
