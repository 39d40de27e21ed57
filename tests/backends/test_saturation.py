"""INT8 on CPUs with and without VNNI. `.ci/without-vnni` runs these as on the latter."""

import numpy as np
import pytest

import enginemill
from enginemill import InputError
from enginemill.backends import cpu
from tests.backends.checking import checked
from tests.workbench import BACKENDS, PLAIN, Bench, graph, normal, residual_network

LAYERS = {
    "MatMul": ("N,64", "N,16", (64, 16)),
    "Conv": ("N,64,2,2", "N,16,2,2", (16, 64, 1, 1)),
}


def near_the_limits(tmp_path, op):
    """Weights and inputs near the top of their ranges, so that most pairs of products are large."""
    given, result, weights = LAYERS[op]
    # ONNX Runtime runs a Conv in INT8 only if its result is quantized too, as for a second layer.
    text = f"(float[{given}] x) => (float[{result}] y) {{ h = {op}(x, w)  y = {op}(h, same) }}"
    same = np.eye(16, dtype=np.float32).reshape(16, 16, *weights[2:])
    shape = (8, *map(int, given.split(",")[1:]))
    model = graph(text, w=1 + normal(*weights, scale=0.01), same=same)
    return Bench(tmp_path, model, {"x": 1 + normal(*shape, scale=0.01)})


@pytest.mark.parametrize(
    ("machine", "flags", "bits"),
    [("x86_64", "avx2", 7), ("x86_64", "avx2 avx_vnni", 8), ("AMD64", "", 7), ("aarch64", "", 8)],
)
def test_weight_bits_follow_the_instruction_set(monkeypatch, machine, flags, bits):
    monkeypatch.setattr(cpu.platform, "machine", lambda: machine)
    monkeypatch.setattr(cpu, "_cpuinfo", lambda: {"flags": flags})
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "ALL")
    assert cpu.safe_weight_bits() == bits
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "avx2")
    assert cpu.safe_weight_bits() == (8 if machine == "aarch64" else 7)


@pytest.mark.parametrize("op", LAYERS)
@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_the_largest_products_do_not_saturate(tmp_path, backend, op):
    bench = near_the_limits(tmp_path, op).build(backend=backend, **PLAIN)
    assert bench.sqnr_db() > 35
    with bench.engine() as engine:
        assert "int8" in [run.precision for run in engine.runner.layers(bench.inputs)]


@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_a_residual_network_does_not_saturate(tmp_path, backend):
    bench = Bench(tmp_path, residual_network(), {"x": normal(16, 8, 8, 8)}).build(backend=backend)
    checked(bench)
    assert bench.sqnr_db() > 30


@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_a_kernel_that_saturates_is_found_at_fault(tmp_path, monkeypatch, backend):
    monkeypatch.setattr(cpu, "safe_weight_bits", lambda: 8)
    bench = near_the_limits(tmp_path, "Conv").build(backend=backend, **PLAIN)
    if bench.sqnr_db() > 35:
        pytest.skip("This runtime's kernels do not saturate on this CPU.")
    with pytest.raises(InputError, match=r"is at fault.* Conv node 'h_node'"):
        checked(bench)


@pytest.mark.parametrize("came_quantized", [False, True])
@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_an_engine_for_vnni_is_refused_without_it(tmp_path, monkeypatch, backend, came_quantized):
    monkeypatch.setattr(cpu, "safe_weight_bits", lambda: 8)
    bench = near_the_limits(tmp_path, "MatMul").build(backend=backend, **PLAIN)
    if came_quantized:
        bench = Bench(tmp_path / "again", bench.proto, bench.inputs).build("fp32", backend)
    bench.engine().close()
    monkeypatch.setattr(cpu, "safe_weight_bits", lambda: 7)
    with pytest.raises(InputError, match="lacks VNNI"):
        enginemill.load(bench.folder / "engine")


@pytest.mark.parametrize("backend", BACKENDS[1:])
def test_a_float_engine_loads_with_or_without_vnni(tmp_path, monkeypatch, backend):
    monkeypatch.setattr(cpu, "safe_weight_bits", lambda: 8)
    bench = near_the_limits(tmp_path, "MatMul").build("fp32", backend)
    expected = bench.run()["y"]
    monkeypatch.setattr(cpu, "safe_weight_bits", lambda: 7)
    with enginemill.load(tmp_path / "engine") as engine:
        np.testing.assert_array_equal(engine.run(bench.inputs)["y"], expected)
