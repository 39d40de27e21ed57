"""What is written for each of Triton's backends, what is refused, and what the user is told."""

import json
import shlex
from dataclasses import replace

import pytest

from enginemill.backends import cpu
from enginemill.backends.manifest import Manifest
from enginemill.core.storage import folder_hashes
from enginemill.tools.package.triton import openvino as openvino_backend
from tests.backends.tensorrt.engines import compile_library
from tests.doubles.switch import doubled
from tests.tools.package.triton_engines import DENSE, build, openvino_tensors, package

SCALED = "(float[N,8] x, float gain) => (float[N,8] y) { y = Mul(x, gain) }"
FIRST_ROW = """(float[N,8] x) => (float[M,8] y) <int64[1] start = {0}, int64[1] end = {1}> {
    y = Slice(x, start, end) }"""
DOUBLES = "(double[N,8] x) => (double[N,8] y) { y = Neg(x) }"


def test_a_version_holds_the_measured_file_and_says_where_it_came_from(tmp_path):
    engine = build(tmp_path, DENSE, shape="x:1~2~4,8")
    said = package(engine, tmp_path / "repository")
    version = tmp_path / "repository/tiny/1"
    assert (version / "model.onnx").read_bytes() == (engine / "graph.onnx").read_bytes()
    assert json.loads((version / "provenance.json").read_text())["verdict"] == "passed"
    notes = (version / "notes.txt").read_text().splitlines()
    assert all(note in said for note in notes)
    assert "checked for the shapes x:1~2~4,8." in notes[-1]
    assert "VNNI" not in said
    assert "SkipLayerNormFusion" not in said


def test_the_checks_that_triton_leaves_out_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "lacks_vnni", lambda: False)
    # Only the float nodes run, so this builds on a CPU that would saturate.
    text = """(float[2,8] x) => (float[2,8] y) <float[8] g = {1,2,3,4,5,6,7,8}> {
        y = LayerNormalization(x, g) }"""
    said = package(build(tmp_path, text, precision="int8"), tmp_path / "repository")
    assert "without VNNI it gives wrong answers" in said
    assert "SkipLayerNormFusion" in said
    assert "checked for the shapes" not in said


@pytest.mark.parametrize(
    ("backend", "text", "problem"),
    [
        ("emulated", DENSE, "has no plan to serve. Build with backend=tensorrt"),
        ("tensorrt", SCALED, "'gain' is a scalar"),
        ("openvino", SCALED, "'gain' is a scalar"),
        ("openvino", DOUBLES, "'x' is float64"),
        ("openvino", FIRST_ROW, "an axis of size 0 or 1"),
        (
            "onnxruntime",
            "(float[N,S,8] x) => (float[] y) { y = Squeeze(x) }",
            "The rank of output 'y' is unknown",
        ),
    ],
    ids=["emulated", "tensorrt scalar", "openvino scalar", "double", "bounded", "unknown rank"],
)
def test_what_triton_cannot_serve_is_refused_with_advice(tmp_path, backend, text, problem):
    with doubled("11.4"):
        engine = build(tmp_path, text, backend=backend, shape="x:2,3,8" if ",S," in text else None)
    said = package(engine, tmp_path / "repository", status=2)
    assert problem in said
    assert "--format wheel" in said
    assert not (tmp_path / "repository").exists()


def test_a_plan_of_tensorrt_for_rtx_is_refused(tmp_path):
    engine = build(tmp_path)
    replace(Manifest.read(engine), backend="tensorrt-rtx").write(engine)
    said = package(engine, tmp_path / "repository", status=2)
    assert "cannot load a plan of TensorRT for RTX. Build with backend=tensorrt" in said


@pytest.fixture(scope="module")
def openvino_engine(tmp_path_factory):
    return build(tmp_path_factory.mktemp("openvino"), backend="openvino")


def test_openvino_gets_the_measured_files_and_a_warning_about_bf16(openvino_engine, tmp_path):
    said = package(openvino_engine, tmp_path)
    assert (
        Manifest.read(openvino_engine).files.items() <= folder_hashes(tmp_path / "tiny/1").items()
    )
    assert "cannot set OpenVINO's INFERENCE_PRECISION_HINT" in said
    assert "pad every batch" in package(openvino_engine, tmp_path, "--batching=on", status=2)


@pytest.mark.parametrize("fault", ["merged names", "no repairs"])
def test_an_openvino_file_that_only_load_could_use_is_mended(openvino_engine, tmp_path, fault):
    import openvino

    model = openvino.Core().read_model(openvino_engine / "model.xml")
    if fault == "merged names":
        model.outputs[0].tensor.add_names({"a"})
    else:
        model = openvino.Core().read_model(openvino_engine.parent / "graph.onnx")
    openvino.save_model(model, tmp_path / "engine/model.xml", compress_to_fp16=False)
    (version := tmp_path / "1").mkdir()
    openvino_backend.serving(tmp_path / "engine", Manifest.read(openvino_engine)).write_files(
        version
    )
    assert [list(side) for side in openvino_tensors(version / "model.xml")] == [["x"], ["y"]]
    assert openvino.Core().read_model(version / "model.xml").has_rt_info("enginemill")


def test_a_plan_comes_with_what_the_server_must_have(tmp_path):
    with doubled("11.4"):
        engine = build(tmp_path, DOUBLES, backend="tensorrt")
    said = package(engine, tmp_path / "repository")
    model = tmp_path / "repository/tiny"
    assert (model / "1/model.plan").read_bytes() == (engine / "model.plan").read_bytes()
    assert f"({Manifest.read(engine).environment.device}, compute capability" in said
    assert "a Triton that has TensorRT 11.4.0.106." in said
    assert "send and receive those tensors as FP32" in said
    assert (model / "config.pbtxt").read_text().count("TYPE_FP32") == 2


@pytest.mark.parametrize("portable", [False, True])
def test_plugins_go_into_the_servers_command_unless_the_plan_holds_them(tmp_path, portable):
    source = 'const char *operator_name = "Flip"; void getCreators(void) {}'
    library = compile_library(tmp_path / "libflip.so", source)
    settings = f"plugins=['{library}']", f"version_compatible={portable}"
    with doubled("11.4"):
        engine = build(
            tmp_path,
            "(float[N,8] x) => (float[N,8] y) { y = Flip(x) }",
            *(f"build.tensorrt.{each}" for each in settings),
            backend="tensorrt",
        )
    repository = tmp_path / "my models"
    assert "not compared" in package(engine, repository, status=1)
    said = package(engine, repository, "--allow-missed")
    assert "the plugins 'Flip' may mix rows" in said
    assert ("REGISTER_TENSORRT_PLUGIN" in said) != portable
    copy = repository / "tiny/1/plugins/libflip.so"
    assert copy.read_bytes() == library.read_bytes()
    assert shlex.split(said.splitlines()[-1].removeprefix("Serve it with: ")) == [
        "tritonserver",
        f"--model-repository={repository}",
        f"--backend-config=tensorrt,{'version-compatible=true' if portable else f'plugins={copy}'}",
    ]
