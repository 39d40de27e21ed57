"""Whole runs on models whose verdict hangs on their axes, their precision or their randomness."""

import json

import numpy as np
import onnx

import enginemill
from enginemill.calibration.cache import read_cache
from tests.workbench import graph, normal

LENGTH = 16
MASK = (np.arange(LENGTH) < np.arange(32)[:, None] % 6 + 2).astype(np.int64)
IDS = np.random.default_rng(0).integers(1, 50, MASK.shape) * MASK


def verify(tmp_path, model, **options):
    onnx.save(model, tmp_path / "m.onnx")
    result = enginemill.verify(tmp_path / "m.onnx", out=tmp_path / "out", **options)
    assert [outcome.error for outcome in result.outcomes] == [None] * len(result.outcomes)
    return [outcome.accuracy for outcome in result.outcomes]


def test_an_output_as_wide_as_a_fixed_sequence_is_not_masked_but_tokens_are(tmp_path):
    table = normal(50, LENGTH)
    table[0] = 1000
    model = graph(
        """(int64[N,16] input_ids, int64[N,16] attention_mask)
           => (float[N,16] pooled, float[N,16,16] tokens) {
            embedded = Gather(table, input_ids)  tokens = MatMul(embedded, w)
            mask = Cast<to=1>(attention_mask)  weights = Unsqueeze(mask, last)
            masked = Mul(embedded, weights)  mean = ReduceMean<keepdims=0>(masked, one)
            bent = Tanh(mean)  left = MatMul(mean, v)  right = MatMul(bent, v)
            pooled = Concat<axis=1>(left, right) }""",
        table=table,
        w=normal(16, 16),
        v=normal(16, 8),
        last=np.int64([2]),
        one=np.int64([1]),
    )
    data = tmp_path / "d.npz"
    np.savez(data, input_ids=IDS, attention_mask=MASK)
    overrides = ["+calibration.ranges.bent=0.00001", "calibration.smoothing=false"]
    (accuracy,) = verify(
        tmp_path,
        model,
        precision="int8",
        calibration_data=data,
        eval_data=data,
        overrides=overrides,
    )
    assert {o["name"]: o["passed"] for o in accuracy["outputs"]} == {
        "pooled": False,
        "tokens": True,
    }
    cache = read_cache(tmp_path / "out/artifacts/m/int8/calibration/tensorrt.cache")
    assert cache.ranges["embedded"] < 10


def test_an_empty_past_passes_and_a_state_follows_the_batch(tmp_path):
    model = graph(
        """(float[2,?,8] state, float[?,8] x, float[?,past,8] past) => (float[?,total,8] present) {
            h = Gather(state, first)  sum = Add(x, h)  k = MatMul(sum, w)
            step = Unsqueeze(k, one)  present = Concat<axis=1>(past, step) }""",
        w=normal(8, 8),
        first=np.int64(0),
        one=np.int64([1]),
    )
    data = tmp_path / "steps"
    data.mkdir()
    for n in range(8):
        arrays = {"x": normal(1, 8, seed=n), "state": normal(2, 1, 8, seed=n)}
        np.savez(data / f"{n}.npz", past=normal(1, n, 8), **arrays)
    results = verify(tmp_path, model, precision="fp32,int8", calibration_data=data, eval_data=data)
    assert [accuracy["passed"] for accuracy in results] == [True, True]
    assert "synthetic_evaluation" not in results[0]
    (profile,) = json.loads((tmp_path / "out/artifacts/m/profiles.json").read_text())["profiles"]
    assert [ends["max"] for ends in profile["shapes"].values()] == [[2, 32, 8], [32, 8], [32, 7, 8]]


def test_the_verdict_names_a_random_node_and_synthetic_samples(tmp_path):
    model = graph(
        """(float[N,8] x) => (float[N,8] y) {
            n = RandomNormalLike(x)  sum = Add(x, n)  y = Dropout(sum, half, training) }""",
        half=np.float32(0.5),
        training=np.array(True),
    )
    (accuracy,) = verify(tmp_path, model)
    assert accuracy["synthetic_evaluation"] is True
    random, synthetic = accuracy["notes"]
    assert "RandomNormalLike node 'n_node', Dropout node 'y_node'" in random
    assert "model.inputs" in random
    assert "synthetic samples" in synthetic
    assert "--eval-data" in synthetic


def test_a_half_precision_source_is_judged_as_one(tmp_path):
    model = graph(
        """(float16[N,16] x) => (float16[N,16] y) {
            a = MatMul(x, w)  b = Tanh(a)  y = MatMul(b, w) }""",
        w=normal(16, 16).astype(np.float16),
    )
    (accuracy,) = verify(tmp_path, model, backend="emulated")
    assert accuracy["passed"]
    assert accuracy["checks"][0]["check"].endswith("budget 35 dB")
    assert "computes 'y' in a narrow type" in accuracy["notes"][0]


def test_an_input_past_the_limit_is_refused_at_export(tmp_path):
    shape = "N,400000,400000"
    onnx.save(
        graph(f"(float[{shape}] x) => (float[{shape}] y) {{ y = Relu(x) }}"), tmp_path / "m.onnx"
    )
    (outcome,) = enginemill.verify(tmp_path / "m.onnx").outcomes
    assert "1x400000x400000, which is over the limit" in outcome.error
