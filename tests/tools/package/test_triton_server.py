"""Packages on the real Triton server that .ci/triton starts, which polls its repository.

Its backends are stand-ins that do not hold a config to its model, so `check_config` does.
"""

import json
import os
import subprocess
import tempfile
import uuid
from pathlib import Path

import numpy as np
import onnx
import pytest

import enginemill
from enginemill.graph.io import files
from tests.doubles.switch import doubled
from tests.tools.package.triton_engines import (
    DENSE,
    ODD_NAMES,
    build,
    check_config,
    onnx_tensors,
    openvino_tensors,
    package,
)
from tests.workbench import normal

pytestmark = pytest.mark.slow

VECTORS = """(float[N,8] x, int64[N] pick, bool[N] keep) => (float[N,4] y, int64[N] best) {
    h = MatMul(x, w)  top = ArgMax<axis=1, keepdims=0>(h)  best = Where(keep, top, pick)
    y = Tanh(h) }"""
SCALARS = """(float[N,8] x, float gain) => (float[N,8] y, float total) {
    y = Mul(x, gain)  total = ReduceSum<keepdims=0>(y) }"""
ACROSS_ROWS = "(float[N,8] x) => (float[N,4] y) { h = MatMul(x, w) y = Softmax<axis=0>(h) }"


class Server:
    def __init__(self, state):
        self.state, self.repository = state, state / "repository"

    def call(self, function, **arguments):
        script = Path(__file__).with_name("triton_client.py")
        done = subprocess.run(
            [self.state / "environment/bin/python", "-I", script],
            input=json.dumps([function, arguments]),
            capture_output=True,
            text=True,
        )
        log = (self.state / "server.log").read_text(errors="replace")
        assert done.returncode == 0, f"{done.stderr}\n{log[-3000:]}"
        return json.loads(done.stdout)

    def config(self, model):
        return self.call("parse", paths=[str(model / "config.pbtxt")])[0]

    def add(self, engine, name=None):
        name = name or f"model-{uuid.uuid4().hex}"
        package(engine, self.repository, "--name", name)
        return self.repository / name

    def infer(self, model, *requests, version=1):
        """Each request's outputs or error, and how many times the model has run."""
        found = self.call(
            "infer",
            address=(self.state / "address").read_text().strip(),
            model=model.name,
            version=version,
            requests=[{n: [a.dtype.name, a.tolist()] for n, a in r.items()} for r in requests],
        )
        assert {each.get("version", version) for each in found["answers"]} == {version}
        answers = [
            each.get("error")
            or {n: np.array(a, dtype) for n, (dtype, a) in each["outputs"].items()}
            for each in found["answers"]
        ]
        return answers, found["runs"]


@pytest.fixture(scope="module")
def server():
    if not (state := os.environ.get("ENGINEMILL_TEST_TRITON")):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("needs a Triton server: run pytest under .ci/triton")
    return Server(Path(state))


def assert_same_as_loaded(engine, requests, answers):
    with enginemill.load(engine) as loaded:
        for request, answer in zip(requests, answers, strict=True):
            assert isinstance(answer, dict), answer
            expected = loaded.run(request)
            assert answer.keys() == expected.keys()
            for name, array in expected.items():
                np.testing.assert_allclose(answer[name], array, rtol=1e-4, atol=1e-5, strict=True)


def test_requests_are_merged_and_each_gets_its_own_answer(server, tmp_path):
    engine = build(tmp_path, VECTORS, shape="x:1~4~6,8")
    # Edited before the server sees it: wait for a full batch, so that merging is no matter of luck.
    with tempfile.TemporaryDirectory(dir=server.state) as staging:
        said = package(engine, staging, "--name", name := f"merged-{uuid.uuid4().hex}")
        assert "'pick', 'keep', 'best' with the shape [batch, 1]" in said
        path = Path(staging, name, "config.pbtxt")
        waiting = "dynamic_batching { max_queue_delay_microseconds: 100000000 }"
        path.write_text(path.read_text().replace("dynamic_batching { }", waiting))
        model = path.parent.rename(server.repository / name)

    config = server.config(model)
    assert config["max_batch_size"] == 6
    check_config(config, onnx_tensors(model / "1/model.onnx"))
    requests = [
        {"x": normal(n, 8), "pick": np.arange(n) + 10 * n, "keep": np.arange(n) % 2 == 1}
        for n in (1, 2, 3, 7)
    ]
    # A tensor with one number for each row travels as a column.
    columns = [{name: a.reshape(len(a), -1) for name, a in each.items()} for each in requests]
    (*answers, oversized), runs = server.infer(model, *columns)
    for answer in answers:
        answer["best"] = answer["best"].squeeze(axis=1)
    assert_same_as_loaded(engine, requests[:3], answers)
    assert runs == 1
    assert "batch-size must be <= 6" in oversized


def test_each_package_is_served_in_turn_whether_or_not_its_config_changes(server, tmp_path):
    engines = [
        build(tmp_path / "first"),
        build(
            tmp_path / "second", DENSE, "calibration.small_layers=true", seed=1, precision="int8"
        ),
        build(tmp_path / "third", ACROSS_ROWS, "build.threads=1"),
    ]
    requests, name = [{"x": normal(3, 8)}, {"x": normal(2, 8)}], None
    for version, engine in enumerate(engines, 1):
        model = server.add(engine, name)
        name = model.name
        answers, _ = server.infer(model, *requests, version=version)
        assert_same_as_loaded(engine, requests, answers)
    config = server.config(model)
    check_config(config, onnx_tensors(model / "3/model.onnx"))
    assert config["max_batch_size"] == 0
    assert "dynamic_batching" not in config
    assert config["parameters"] == {"intra_op_thread_count": {"string_value": "1"}}
    assert [group["kind"] for group in config["instance_group"]] == ["KIND_CPU"]


def test_scalars_travel_as_one_element_and_a_size_that_was_not_verified_is_refused(
    server, tmp_path
):
    engine = build(tmp_path, SCALARS, shape="x:3,8")
    model = server.add(engine)
    check_config(server.config(model), onnx_tensors(model / "1/model.onnx"))
    gain = np.array([1.5], np.float32)
    (answer, refused), _ = server.infer(model, *({"x": normal(n, 8), "gain": gain} for n in (3, 4)))
    assert answer["total"].shape == (1,)
    answer["total"] = answer["total"].reshape(())
    assert_same_as_loaded(engine, [{"x": normal(3, 8), "gain": gain[0]}], [answer])
    assert "unexpected shape for input 'x'" in refused


def test_external_weights_and_odd_names(server, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "INLINE_LIMIT_BYTES", 0)
    values = ",".join(map(str, normal(8, 64).ravel()))
    text = f"(float[N,8] x) => (float[N,64] y) <float[8,64] v = {{{values}}}> {{y = MatMul(x, v)}}"
    engine = build(tmp_path, text, names=ODD_NAMES)
    model = server.add(engine)
    graph = model / "1/model.onnx/model.onnx"
    assert onnx.load(graph, load_external_data=False).graph.initializer[0].external_data
    check_config(server.config(model), onnx_tensors(graph))
    requests = [{ODD_NAMES["x"]: normal(2, 8)}]
    assert_same_as_loaded(engine, requests, server.infer(model, *requests)[0])


def test_openvino(server, tmp_path):
    # `head` has at most three rows.
    text = """(float[N,8] x, bool[N] keep) => (float[N,4] y, bool[M] head)
        <int64[1] start = {0}, int64[1] end = {3}> {
        y = MatMul(x, w)  head = Slice(keep, start, end) }"""
    engine = build(tmp_path, text, "build.threads=1", backend="openvino")
    model = server.add(engine)
    config = server.config(model)
    check_config(config, openvino_tensors(model / "1/model.xml"))
    assert config["max_batch_size"] == 0
    assert config["parameters"] == {
        "PERFORMANCE_HINT": {"string_value": "LATENCY"},
        "INFERENCE_NUM_THREADS": {"string_value": "1"},
    }
    requests = [{"x": normal(n, 8), "keep": np.arange(n) > 1} for n in (2, 5)]
    assert "The shape of 'head' varies" in (model / "1/notes.txt").read_text()
    assert_same_as_loaded(engine, requests, server.infer(model, *requests)[0])


def test_tensorrt_configs_fit_the_schema_and_the_graph_that_was_built(server, tmp_path):
    resized = """(float[N,8] x, int64[2] size, int64[2] offset) => (float[A,B] y, int64[2] z) {
        y = Tile(x, size)  z = Neg(offset) }"""
    values = "shape_values='size:1~2~4,1~2~4;offset:0~1~2,0~1~2'"
    with doubled("11.4"):
        engines = {
            "profiles": build(
                tmp_path / "profiles",
                VECTORS,
                "shapes=['x:1~2~4,8','x:5~8~16,8']",
                backend="tensorrt",
            ),
            "sizes": build(tmp_path / "sizes", resized, values, backend="tensorrt"),
        }
    for name, engine in engines.items():
        package(engine, tmp_path / "repository", "--name", name)
    paths = [str(tmp_path / "repository" / name / "config.pbtxt") for name in engines]
    profiles, sizes = configs = server.call("parse", paths=paths)
    for config, engine in zip(configs, engines.values(), strict=True):
        assert config["backend"] == "tensorrt"
        check_config(config, onnx_tensors(engine.parent / "graph.onnx"))

    (group,) = profiles["instance_group"]
    assert (group["kind"], group["profile"]) == ("KIND_GPU", ["0", "1"])
    assert profiles["max_batch_size"] == 16
    assert "dynamic_batching" in profiles
    assert sizes["max_batch_size"] == 0
    assert [each["name"] for each in sizes["input"] if each["is_shape_tensor"]] == ["size"]
