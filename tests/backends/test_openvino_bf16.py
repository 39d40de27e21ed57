"""BF16 on OpenVINO, which with AVX-512 alone imitates the instructions, and so can be tested."""

from pathlib import Path

import openvino as ov
import pytest

from enginemill.backends.engine import load
from enginemill.backends.openvino import bf16, tuning
from enginemill.core.errors import BackendUnavailableError, InputError
from tests.backends.checking import checked
from tests.workbench import Bench, graph, normal, residual_network

CPU = Path("/proc/cpuinfo")
needs_avx512 = pytest.mark.skipif(
    not (CPU.exists() and "avx512bw" in CPU.read_text()), reason="needs AVX-512"
)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(bf16, "has_instructions", lambda core: True)
    return Bench(tmp_path, residual_network(), {"x": normal(8, 8, 8, 8)})


@needs_avx512
def test_layers_get_bf16_kernels_but_for_those_kept(bench):
    bench.build("bf16", "openvino", keep={"ops": ["Gemm"]})
    checked(bench)
    with load(bench.folder / "engine") as engine:
        layers = engine.runner.layers(bench.inputs)
    assert {layer.precision for layer in layers if layer.kind == "Convolution"} == {"bf16"}
    assert [layer.precision for layer in layers if layer.kind == "FullyConnected"] == ["fp32"]
    assert 35 < bench.sqnr_db() < 70


@needs_avx512
def test_a_cpu_without_the_instructions_neither_builds_nor_loads_it(bench, monkeypatch):
    bench.build("bf16", "openvino").engine().close()
    monkeypatch.setattr(bf16, "has_instructions", lambda core: False)
    for attempt in (bench.engine, lambda: load(bench.folder / "engine")):
        with pytest.raises(BackendUnavailableError, match="openvino cannot run precision=bf16"):
            attempt()


def test_an_engine_that_got_fp32_kernels_is_refused(bench, monkeypatch):
    compile_model = ov.Core.compile_model
    monkeypatch.setattr(
        ov.Core, "compile_model", lambda core, _, *rest: compile_model(core, bench.model, *rest)
    )
    with pytest.raises(InputError, match=r"in FP32 on .* would not be a BF16 engine"):
        bench.build("bf16", "openvino").engine()
    assert not (bench.folder / "engine").exists()


@needs_avx512
@pytest.mark.usefixtures("bench")
def test_a_fault_among_bf16_tensors_is_traced_to_its_node(tmp_path, monkeypatch):
    text = "(float[N,16] x) => (float[N,16] y) { m = MatMul(x, w)  s = Sin(m)  y = MatMul(s, w) }"
    model = graph(text, w=normal(16, 16, scale=0.4))
    bench = Bench(tmp_path / "sine", model, {"x": normal(64, 16)}).build("bf16", "openvino")

    def take_sin_for_cos(model):
        for node in model.get_ops():
            if node.get_type_name() == "Sin":
                node.output(0).replace(ov.opset13.cos(node.input_value(0)).output(0))

    monkeypatch.setattr(tuning, "tune", take_sin_for_cos)
    with pytest.raises(InputError, match=r"Sin node 's_node'.*Use another precision"):
        checked(bench)


@needs_avx512
@pytest.mark.usefixtures("bench")
def test_the_repairs_work_on_bf16_too(tmp_path):
    model = graph(
        """(float[N,4,16] x) => (y) { m = MatMul(x, w)  p = MaxPool<kernel_shape=[1]>(m)
            y = MatMul(p, w) }""",
        w=normal(16, 16),
    )
    bench = Bench(tmp_path / "pooled", model, {"x": normal(8, 4, 16)}, export=False)
    assert bench.build("bf16", "openvino").sqnr_db() > 40
