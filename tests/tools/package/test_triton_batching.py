"""When Triton may merge requests."""

import re
import shutil

import numpy as np
import pytest

from tests.tools.package.triton_engines import DENSE, build, package


def batching(engine, folder, *words):
    """The max_batch_size that was written, and what was said."""
    said = package(engine, folder / "repository", *words)
    config = (folder / "repository/tiny/config.pbtxt").read_text()
    size = int(re.search(r"^max_batch_size: (\d+)$", config, re.MULTILINE)[1])
    assert ("dynamic_batching" in config) == (size > 0)
    return size, said


def rows(body):
    return f"(float[N,8] x) => (float[N,8] y) {{ {body} }}"


SEQUENCES = "(float[N,S,8] x) => (float[N,S,4] y) { y = MatMul(x, w) }"
MIXED = "changes with the other rows"
UNSAFE = {
    "softmax along the batch": (rows("y = Softmax<axis=0>(x)"), MIXED),
    "attention between rows": (
        rows("t = Transpose(x) a = MatMul(x, t) y = MatMul(a, x)"),
        MIXED,
    ),
    "one scale for the whole batch": (
        rows("q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)"),
        MIXED,
    ),
    "divided by the batch size": (
        rows("n = Shape<end=1>(x) f = Cast<to=1>(n) y = Div(x, f)"),
        MIXED,
    ),
    "room for only so many rows": (
        rows(
            "z = Constant<value_float=0.0>() c = Constant<value_float=4.5>() "
            "a = Constant<value_int=0>() g = Greater(x, z) f = Cast<to=1>(g) n = CumSum(f, a) "
            "k = Less(n, c) y = Where(k, x, z)"
        ),
        MIXED,
    ),
    "a reduction that the samples never show": (
        rows("m = ReduceMax(x) c = Constant<value_float=1000.0>() k = Max(m, c) y = Div(x, k)"),
        "ReduceMax node 'm_node' reduces over the batch",
    ),
    "random": (rows("r = RandomUniformLike<high=1e-6>(x) y = Add(x, r)"), "'r_node' is random"),
    "sequence first": (
        "(float[seq,batch,8] x) => (float[seq,batch,4] y) { y = MatMul(x, w) }",
        "not known to be the first axis of 'x'",
    ),
    "a row for each pair": (
        "(float[N,8] x) => (float[N,N] y) { t = Transpose(x) y = MatMul(x, t) }",
        "not known to be the first axis of 'y'",
    ),
    "a transposed output": (
        "(float[N,8] x) => (float[8,N] y) { y = Transpose(x) }",
        "the first axis of 'y' is fixed at 8",
    ),
    "an input for all rows": (
        "(float[N,8] x, float[8] bias) => (float[N,8] y) { y = Add(x, bias) }",
        "the first axis of 'bias' is fixed at 8",
    ),
}


@pytest.mark.parametrize(("text", "reason"), UNSAFE.values(), ids=UNSAFE)
def test_a_model_whose_rows_are_not_apart_is_not_batched(tmp_path, text, reason):
    engine = build(tmp_path, text, shape="x:1~4~8,1~2~4,8" if "seq" in text else None)
    size, said = batching(engine, tmp_path)
    assert size == 0
    assert reason in said


@pytest.mark.parametrize(
    ("shapes", "size", "reason"),
    [
        (["1~4~12,2~4~6,8"], 12, "batches of up to 12"),
        (["4~8~12,4,8"], 0, "does not allow 1 on the first axis"),
        (["1~4,2~6,8", "5~9,2~6,8"], 9, "batches of up to 9"),
        (["1~4,4,8", "6~9,4,8"], 0, "does not allow 5 on the first axis"),
        (["1,2~6,8", "1~9,6,8"], 0, "does not allow 2 on the first axis"),
        (["1~2,6,8", "1~9,2~6,8"], 9, "batches of up to 9"),
    ],
)
def test_every_batch_that_triton_may_form_fits_a_profile(tmp_path, shapes, size, reason):
    engine = build(tmp_path, SEQUENCES, f"shapes={[f'x:{each}' for each in shapes]}")
    found, said = batching(engine, tmp_path)
    assert found == size
    assert reason in said


def test_a_reduction_within_each_row_is_batched(tmp_path):
    text = rows("a = Constant<value_ints=[1]>() m = ReduceMax(x, a) y = Sub(x, m)")
    assert batching(build(tmp_path, text), tmp_path)[0] == 32


def test_stated_axes_are_believed(tmp_path):
    engine = build(tmp_path, SEQUENCES, "+data.axes.x=[other,batch,other]", shape="x:1~4,1~4,8")
    assert batching(engine, tmp_path)[0] == 0


def test_samples_that_can_show_nothing_leave_it_to_the_user(tmp_path):
    np.savez(tmp_path / "same.npz", x=np.ones((8, 8), np.float32))
    engine = build(tmp_path, DENSE, eval_data=tmp_path / "same.npz")
    size, said = batching(engine, tmp_path)
    assert size == 0
    assert "add --batching on" in said
    assert batching(engine, tmp_path, "--batching=on")[0] == 32


def test_batching_cannot_be_forced_on_shapes_that_rule_it_out(tmp_path):
    engine = build(tmp_path, DENSE, shape="x:4,8")
    said = package(engine, tmp_path / "repository", "--batching=on", status=2)
    assert "the first axis of 'x' is fixed at 4" in said
    assert not (tmp_path / "repository").exists()


def test_the_decision_needs_the_engines_own_model_and_samples(tmp_path):
    engine = build(tmp_path / "mixing", UNSAFE["softmax along the batch"][0])
    other = build(tmp_path / "plain", rows("y = Relu(x)"))
    model = engine.parents[1] / "model.onnx"
    own = model.read_bytes()
    shutil.copyfile(other.parents[1] / "model.onnx", model)
    assert "not the model that the engine was compared" in package(engine, tmp_path / "r", status=2)
    model.write_bytes(own)
    shutil.rmtree(engine.parents[1] / "data")
    assert "evaluation is missing" in package(engine, tmp_path / "r", status=2)
    assert batching(engine, tmp_path, "--batching=off")[0] == 0
