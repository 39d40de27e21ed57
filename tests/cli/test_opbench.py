import json
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from enginemill.backends.onnxruntime_runner import OnnxRuntimeRunner
from enginemill.cli.main import main
from enginemill.core.errors import InputError
from enginemill.core.settings.build import BuildSettings
from enginemill.tools.opbench.stage import run_opbench
from tests.doubles.switch import doubled

ROOT = Path(__file__).parents[2]
CONV = """
- name: conv
  op_type: Conv
  attrs: {kernel_shape: [3, 3], out_channels: 16}
  inputs: [{dims: 2x8x7x7}]
  repeat: 3
"""
RELU = "{ op_type relu input { name X dims 4x8 } }\n"


@pytest.fixture
def opbench(tmp_path, capsys):
    def run(text, *options, suffix=".yaml"):
        path = tmp_path / f"my casés{suffix}"
        path.write_text(text, encoding="utf-8")
        status = main(["opbench", str(path), *options])
        out, err = capsys.readouterr()
        return status, json.loads(out)["results"] if "--json" in options else out, err

    return run


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino", "emulated"])
def test_a_convolution_is_converted_checked_and_timed(opbench, backend):
    if backend == "openvino":
        pytest.importorskip("openvino")
    status, (fp32, fp16, int8), _ = opbench(CONV, "--backend", backend, "--json")
    assert status == 0
    assert all(row["converted"] and row["backend"] == backend for row in (fp32, fp16, int8))
    assert fp32["sqnr_db"] > 100 > fp16["sqnr_db"] > int8["sqnr_db"] > 25
    assert fp32["flops"] == 2 * (2 * 16 * 5 * 5) * (8 * 3 * 3)
    moved, weights = 4 * (2 * 8 * 7 * 7 + 2 * 16 * 5 * 5), 16 * 8 * 3 * 3
    assert [row["bytes"] - moved for row in (fp32, fp16, int8)] == [
        4 * weights,
        2 * weights,
        weights,
    ]
    if backend == "emulated":
        assert "latency_ms" not in fp32
    else:
        seconds = fp32["latency_ms"]["p50"] / 1000
        assert (fp32["runs"], fp32["ran_in"], "int8" in int8["ran_in"]) == (3, ["fp32"], True)
        assert fp32["gflops_per_s"] == pytest.approx(fp32["flops"] / seconds / 1e9, rel=1e-3)
        assert fp32["gb_per_s"] == pytest.approx(fp32["bytes"] / seconds / 1e9, rel=1e-3)


def test_a_wrong_engine_fails_its_check(opbench, monkeypatch):
    real = OnnxRuntimeRunner.run
    monkeypatch.setattr(
        OnnxRuntimeRunner, "run", lambda *given: {k: v + 0.01 for k, v in real(*given).items()}
    )
    status, out, _ = opbench(CONV, "--precision", "fp32", "--backend", "onnxruntime")
    assert status == 1
    assert re.search(r"conv +fp32 .* FAIL", out)


def test_a_precision_that_changed_nothing_says_so(opbench):
    text = "{ op_type matmul input { name X dims 4x8 } input { name Y dims 8x2 } }"
    status, out, _ = opbench(text, "--precision", "int8", suffix=".config")
    assert status == 0
    assert "it multiplies two activations" in out
    assert "pass, but nothing is in INT8" in out


def test_an_unsupported_case_is_named_and_the_rest_still_run(opbench):
    text = RELU.replace("relu", "sequence_expand") + RELU
    status, rows, err = opbench(text, "--precision=fp32", "--json", suffix=".config")
    assert (status, [row["passed"] for row in rows]) == (2, [False, True])
    assert "config:1:11: the Paddle operator 'sequence_expand' is not supported" in err
    status, rows, _ = opbench(text, "--precision=fp32", "--json", "--case=1", suffix=".config")
    assert (status, [(row["case"], row["runs"]) for row in rows]) == (0, [("relu_1", 1)])


def test_profile_and_debug_print(opbench):
    text = CONV + "  profile: true\n  print_debug_string: true\n"
    _, out, err = opbench(text, "--precision", "int8", "--backend", "onnxruntime")
    assert re.search(r"QLinearConv +int8", out)
    assert "'X' float32 [2, 8, 7, 7] starts" in err
    assert "= DequantizeLinear" in err


@pytest.mark.skipif(find_spec("tensorrt"), reason="needs a machine with no TensorRT")
def test_a_cuda_device_never_falls_back_to_the_cpu_unasked(opbench):
    text = CONV + "  device_id: 1\n"
    status, _, err = opbench(text, "--precision=fp32")
    assert status == 2
    assert "TensorRT" in err
    status, _, err = opbench(text, "--precision=fp32", "--backend=onnxruntime")
    assert status == 0
    assert "asks for CUDA device 1, and runs on" in err


def test_a_cuda_device_goes_to_tensorrt_and_rates_use_its_compute_time(opbench):
    with doubled("11.4"):
        status, rows, _ = opbench(CONV + "  device_id: 0\n", "--json")
    assert (status, {row["backend"] for row in rows}) == (0, {"tensorrt"})
    for row in rows:
        rate = row["flops"] / row["compute_ms"]["p50"] / 1e6
        assert row["gflops_per_s"] == pytest.approx(rate, rel=1e-3)


def test_a_gather_is_charged_for_the_rows_that_it_picks(opbench):
    text = "{op_type: Gather, inputs: [{dims: 1000x8}, {dims: 5}], repeat: 1}"
    _, (row,), _ = opbench(text, "--precision=fp32", "--json")
    assert (row["bytes"], row["gflops_per_s"]) == (2 * 5 * 8 * 4 + 5 * 8, None)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--precision=fp7", "--precision is 'fp7'"),
        ("--backend=tvm", "--backend is 'tvm'"),
        ("--case=9", "There is no case '9'"),
        ("--set=calibration.method=mse", "would change nothing"),
    ],
)
def test_bad_options(opbench, option, message):
    status, out, err = opbench(CONV, option)
    assert (status, out) == (2, "")
    assert message in err


def test_the_examples_in_the_manual_pass(opbench):
    manual = (ROOT / "docs" / "opbench.md").read_text(encoding="utf-8")
    examples = re.findall(r"```(yaml|text)\n([-{].*?)```", manual, re.DOTALL)
    assert len(examples) == 2
    for syntax, text in examples:
        assert opbench(text, "--backend=emulated", "--precision=fp32", suffix=f".{syntax}")[0] == 0


def test_the_stage_records_the_shipped_cases(tmp_path):
    out, cases = tmp_path / "opbench.json", ROOT / "conf" / "opbench" / "cases.yaml"
    run_opbench(cases, "onnxruntime", ["int8", "mixed"], BuildSettings(threads=1), out)
    metrics = json.loads(out.read_text(encoding="utf-8"))
    assert (metrics["passed"], metrics["backend"]) == (True, "onnxruntime")
    assert [row["case"] for row in metrics["results"]] == ["conv3x3", "projection", "softmax"]
    assert {case: list(times) for case, times in metrics["p50_ms"].items()} == {
        "conv3x3": ["int8"],
        "projection": ["int8"],
    }


def test_the_stage_writes_nothing_if_a_case_cannot_run(tmp_path):
    (tmp_path / "cases.yaml").write_text(CONV.replace("Conv", "Conf"))
    with pytest.raises(InputError, match="'Conf' is not an ONNX operator"):
        run_opbench(tmp_path / "cases.yaml", "auto", ["fp32"], BuildSettings(), tmp_path / "out")
    assert not (tmp_path / "out").exists()
