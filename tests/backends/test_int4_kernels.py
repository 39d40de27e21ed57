"""INT4 on the CPU runtimes: their own 4-bit kernels run, on activations that are not rounded."""

import numpy as np
import onnx
import pytest

from enginemill.backends import cpu, matmul_nbits
from enginemill.backends.engine import build_engine, load
from enginemill.backends.openvino.library import import_openvino
from enginemill.backends.protocol import BuildRequest
from enginemill.core.errors import InputError
from enginemill.core.shapes.profile import Profile, ShapeRange
from enginemill.execution.as_written import session_as_written
from enginemill.execution.session import ort
from tests.backends.checking import checked
from tests.blocked import dense, perceptron_bench
from tests.workbench import PLAIN, Bench, graph, normal, sqnr_db

KERNELS = {"onnxruntime": "MatMulNBits", "openvino": "FullyConnected"}


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return perceptron_bench(tmp_path_factory.mktemp("int4"))


def against_its_graph_db(bench, found):
    return sqnr_db(session_as_written(bench.graph).run(bench.inputs)["y"], found)


@pytest.mark.parametrize("backend", KERNELS)
@pytest.mark.parametrize("size", [16, 32, 64, 128])
def test_the_profile_shows_4_bit_kernels_that_compute_the_graph(network, backend, size):
    bench = network.build("int4", backend, block_size=size)
    manifest = checked(bench)
    with load(bench.folder / "engine") as engine:
        ran = [layer for layer in engine.runner.layers(bench.inputs) if layer.precision == "int4"]
        found = engine.run(bench.inputs)["y"]
    assert [layer.kind for layer in ran] == [KERNELS[backend]] * 3
    # With activations rounded to 8 bits it would be about 40 dB.
    assert against_its_graph_db(bench, found) > 100
    assert manifest.size_bytes < bench.source.stat().st_size / 3


@pytest.mark.parametrize("backend", KERNELS)
def test_the_kernels_stay_where_shapes_vary(network, backend):
    bench, rows = network.build("int4", backend), ShapeRange((1, 4, 128), (8, 4, 128), (64, 4, 128))
    request = BuildRequest(bench.graph, bench.scheme, bench.signature, [Profile({"x": rows})])
    build_engine(bench.backend, request, bench.folder / "engine")
    with load(bench.folder / "engine") as engine:
        assert [x.precision for x in engine.runner.layers(bench.inputs)].count("int4") == 3
        assert against_its_graph_db(bench, engine.run(bench.inputs)["y"]) > 100


@pytest.mark.parametrize("backend", KERNELS)
def test_a_layer_kept_in_float_is_not_reported_as_int4(network, backend):
    bench = network.build("int4", backend, keep={"ops": ["Gemm"]})
    with bench.engine() as engine:
        assert [x.precision for x in engine.runner.layers(bench.inputs)].count("int4") == 1


def test_the_file_computes_the_same_in_a_session_with_no_options(network):
    bench = network.build("int4", "onnxruntime")
    measured = bench.run()["y"]
    plain = ort.InferenceSession(bench.folder / "engine/graph.onnx").run(None, bench.inputs)[0]
    assert sqnr_db(measured, plain) > 100


def test_the_ir_computes_the_same_when_compiled_with_no_options_but_fp32(network):
    bench = network.build("int4", "openvino")
    measured = bench.run()["y"]
    core, hint = import_openvino().Core(), {"INFERENCE_PRECISION_HINT": "f32"}
    plain = core.compile_model(bench.folder / "engine/model.xml", "CPU", hint)(bench.inputs)[0]
    assert sqnr_db(measured, plain) > 100


def test_an_engine_that_rounds_activations_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(matmul_nbits, "_FLOAT_ACTIVATIONS", 4)
    bench = dense(tmp_path, normal(16, 256)).build("int4", "onnxruntime")
    if against_its_graph_db(bench, bench.run()["y"]) > 100:
        pytest.skip("ONNX Runtime has no such kernel for this CPU")
    with pytest.raises(InputError, match="its int4 engine gets the MatMul node 'y_node' wrong"):
        checked(bench)


@pytest.mark.parametrize("backend", KERNELS)
def test_it_needs_no_vnni(network, monkeypatch, backend):
    monkeypatch.setattr(cpu, "lacks_vnni", lambda: False)
    bench = network.build("int4", backend)
    expected = bench.run()["y"]
    monkeypatch.setattr(cpu, "lacks_vnni", lambda: True)
    with load(bench.folder / "engine") as engine:
        np.testing.assert_array_equal(engine.run(bench.inputs)["y"], expected)
    assert sqnr_db(expected, bench.build("int4", backend).run()["y"]) > 100


@pytest.mark.parametrize("backend", ["emulated", *KERNELS])
@pytest.mark.parametrize(
    ("text", "shape", "dtype"),
    [
        ("y = MatMul(x, w)", (128,), "float"),
        ("y = MatMul(x, w)", (2, 3, 4, 128), "float"),
        ("y = MatMul(x, w)", (8, 128), "float16"),
        ("a = MatMul(x, w)  t = Tanh(a)  y = MatMul(t, w)", (8, 128), "float"),
        ("y = Gemm(x, w, x)", (8, 128), "float"),
        ("t = Transpose(x)  a = MatMul(t, w)  y = Transpose(a)", (128, 8), "float"),
        ("a = MatMul(x, w)  s = Softmax(a)  y = MatMul(s, w)", (2, 8, 128), "float"),
    ],
)
def test_unusual_layers(tmp_path, backend, text, shape, dtype):
    kind, numpy = (
        f"{dtype}{list(shape)}",
        onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, dtype.upper())),
    )
    model = graph(
        f"({kind} x) => ({kind} y) {{ {text} }}", w=normal(128, 128, scale=0.1).astype(numpy)
    )
    bench = Bench(tmp_path, model, {"x": normal(*shape).astype(numpy)}, dynamic=False)
    checked(bench.build("int4", backend))
    assert bench.summary["int8_weight_fraction"] == 1
    assert bench.sqnr_db() > 15


def test_only_a_cpu_gets_negative_scales_and_they_lessen_the_error(tmp_path):
    weights = np.abs(normal(128, 64))
    model = graph("(float[N,128] x) => (float[N,64] y) { y = MatMul(x, w) }", w=weights)
    bench, errors = Bench(tmp_path, model, {"x": normal(8, 128)}), {}
    for backend, sign in (("emulated", 1), ("onnxruntime", -1)):
        layer = bench.build("int4", backend, **PLAIN).recipe.layers["y_node"]
        assert (np.sign(layer.scales) == sign).all()
        errors[sign] = np.square(layer.codes.astype(np.float32) * layer.scales - weights).sum()
    # Eight steps in place of seven.
    assert errors[-1] / errors[1] == pytest.approx((7 / 8) ** 2, abs=0.05)
