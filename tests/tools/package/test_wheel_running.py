"""A wheel's `load` and `python -m`, on the CPU backends."""

import json
import shutil
import sys

import numpy as np
import pytest

import enginemill
from enginemill.backends import cpu
from enginemill.core.settings.budget import BudgetSettings, Limits
from tests.tools.package.wheels import (
    REAL,
    imported,
    inside,
    judged,
    package,
    self_check,
    unpack,
    wheel_of,
)
from tests.workbench import graph, normal


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("int8")
    return unpack(wheel_of(judged(folder / "judged"), folder / "out"))


@pytest.fixture
def net(site):
    with imported(site) as module:
        yield module


def packaged(folder, *options, **arguments):
    return imported(
        unpack(wheel_of(judged(folder / "judged", **arguments), folder / "w", *options))
    )


def changed(name, change):
    return lambda outputs: outputs | {name: change(outputs[name])}


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_it_gives_exactly_what_our_load_gives(tmp_path, backend, precision):
    layout, inputs = judged(tmp_path / "judged", backend, precision), {"x": normal(5, 32)}
    with (
        imported(unpack(wheel_of(layout, tmp_path / "out"))) as module,
        module.load() as theirs,
        enginemill.load(layout.engine) as ours,
    ):
        expected, found = ours.run(inputs), theirs.run(inputs)
        assert list(found) == ["y", "top"]
        for name, array in expected.items():
            np.testing.assert_array_equal(found[name], array, strict=True)
        assert self_check(module) == 0


def test_it_refuses_the_inputs_that_our_load_refuses(net):
    with net.load() as engine:
        with pytest.raises(net.InputError, match="bound by name"):
            engine.run({"image": normal(1, 32)})
        with pytest.raises(net.InputError, match=r"built for the shapes.*given x:1,31"):
            engine.run({"x": normal(1, 31)})
    with pytest.raises(net.InputError, match="closed"):
        engine.run({"x": normal(1, 32)})


def test_it_refuses_a_cpu_on_which_its_weights_would_saturate(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as with_vnni:
        with_vnni.setattr(cpu, "safe_weight_bits", lambda: 8)
        with_vnni.setattr("enginemill.stages.build.check_runtime", None)
        layout = judged(tmp_path / "judged")
    monkeypatch.setattr(cpu, "safe_weight_bits", lambda: 7)
    with imported(unpack(wheel_of(layout, tmp_path / "out"))) as module:
        monkeypatch.setattr(inside(module, "backends.cpu"), "lacks_vnni", lambda: True)
        assert self_check(module) == 2
    said = capsys.readouterr()
    assert "This CPU lacks VNNI" in said.err
    assert "Limits: from what an emulation of the engine scored" in said.out


@pytest.mark.parametrize(
    "file", ["engine/graph.onnx", "engine/manifest.json", "samples/index.json"]
)
def test_a_damaged_file_is_refused_with_advice_for_pip(site, tmp_path, capsys, file):
    path = shutil.copytree(site, tmp_path / "site") / "net" / file
    path.write_bytes(path.read_bytes()[:-9])
    with imported(tmp_path / "site") as module:
        assert self_check(module) == 2
    said = capsys.readouterr().err
    assert "pip install --force-reinstall" in said
    assert "dvc" not in said


def test_a_missing_runtime_or_a_crash_is_not_taken_for_wrong_outputs(net, monkeypatch, capsys):
    assert self_check(net, lambda outputs: 1 / 0) == 2
    monkeypatch.delitem(sys.modules, "net._enginemill.execution.session")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert self_check(net) == 2
    assert "The engine's runtime cannot be imported" in capsys.readouterr().err


def test_the_check_prints_provenance_accuracy_and_latency(net, site, capsys):
    assert self_check(net) == 0
    said, provenance = capsys.readouterr().out, (site / "net/provenance.json").read_text()
    assert json.loads(provenance)["source_sha256"] in said
    assert "8 batches of synthetic data\nSource outputs: from the exported ONNX model" in said
    for start in "Accuracy of 'y': SQNR ", "Accuracy of 'top': agreement ", "Latency: ", "PASSED":
        assert f"\n{start}" in said


def with_one_nan(y):
    y = y.copy()
    y.flat[0] = np.nan
    return y


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("y", np.zeros_like),
        ("y", lambda y: np.full_like(y, y.mean())),
        ("y", lambda y: y.clip(-0.6 * abs(y).max(), 0.6 * abs(y).max())),
        ("y", lambda y: y * 1.1),
        ("y", lambda y: y[::-1]),
        ("y", lambda y: y[:1]),
        ("y", lambda y: y[..., None]),
        ("y", with_one_nan),
        ("top", lambda top: top + 1),
    ],
)
def test_the_check_fails_for_wrong_outputs(net, capsys, name, change):
    assert self_check(net, changed(name, change)) == 1
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "TOO FAR OFF" in line]
    assert f"'{name}'" in line


def test_fp32_may_round_differently_but_not_in_16_bits(tmp_path):
    with packaged(tmp_path, precision="fp32") as module:
        assert self_check(module, changed("y", lambda y: y * np.float32(1 + 1e-5))) == 0
        assert self_check(module, changed("y", lambda y: y * np.float32(1 + 2**-9))) == 1


def test_a_constant_fails_though_the_outputs_lie_far_from_zero(tmp_path):
    text = "(float[N,32] x) => (float[N,32] y) { t = Tanh(x)  y = Add(t, offset) }"
    with packaged(tmp_path, precision="fp16", model=graph(text, offset=np.float32(100))) as module:
        assert self_check(module) == 0
        assert self_check(module, changed("y", lambda y: np.full_like(y, y.mean()))) == 1


def test_int8_that_synthetic_samples_saturate_is_held_to_its_own_outputs(tmp_path, capsys):
    with packaged(tmp_path, data={split: rows / 100 for split, rows in REAL.items()}) as module:
        assert self_check(module) == 0
        assert "dB against the packaged engine (limit 10.0 dB), ok" in capsys.readouterr().out
        assert self_check(module, changed("y", np.zeros_like)) == 1


def test_an_output_whose_shape_depends_on_the_data_may_differ_in_some_batches(tmp_path):
    model = graph(
        "(float[N,32] x) => (int64[2,found] y) { above = Greater(x, half)  y = NonZero(above) }",
        half=np.float32(0.5),
    )
    with packaged(tmp_path, precision="fp32", model=model) as module:
        once = iter([1])
        assert self_check(module, changed("y", lambda y: y[:, next(once, 0) :])) == 0
        assert self_check(module, changed("y", lambda y: y[:, 1:])) == 1


def test_a_fixed_shape_may_differ_in_none(net):
    once = iter([1])
    assert self_check(net, changed("y", lambda y: y[:, next(once, 0) :])) == 1


def test_a_mask_that_is_rarely_set_fails_if_it_is_never_set(tmp_path):
    model = graph("(float[N,32] x) => (bool[N,32] y) { y = Greater(x, far) }", far=np.float32(2.3))
    with packaged(tmp_path, "--real-samples", precision="fp16", model=model) as module:
        assert self_check(module) == 0
        assert self_check(module, changed("y", np.zeros_like)) == 1


@pytest.mark.parametrize(
    "output",
    ["(float[N,32] y) { s = Sub(x, far)  y = Relu(s) }", "(bool[N,32] y) { y = Greater(x, far) }"],
)
def test_samples_that_check_nothing_give_no_pass(tmp_path, capsys, output):
    model = graph(f"(float[N,32] x) => {output}", far=np.float32(50))
    data = {split: rows + 50 for split, rows in REAL.items()}
    layout = judged(tmp_path / "judged", precision="fp32", model=model, data=data)
    with imported(unpack(wheel_of(layout, tmp_path / "synthetic"))) as module:
        assert "exit with status 2. Try --real-samples." in capsys.readouterr().err
        assert self_check(module) == 2
    with imported(unpack(wheel_of(layout, tmp_path / "real", "--real-samples"))) as module:
        assert self_check(module) == 0
        assert "of the real evaluation data" in capsys.readouterr().out


def test_synthetic_evaluation_samples_are_bundled_and_never_called_real(tmp_path, capsys):
    layout = judged(tmp_path / "judged", data=None)
    assert package(layout.engine, tmp_path / "out", "--allow-missed", "--real-samples") == 2
    assert "judged on synthetic ones" in capsys.readouterr().err
    with imported(unpack(wheel_of(layout, tmp_path / "out"))) as module:
        assert self_check(module) == 0
    assert "synthetic evaluation data\nSource outputs: from the source" in capsys.readouterr().out


def test_a_check_that_passes_still_ends_by_saying_that_the_budget_was_missed(tmp_path, capsys):
    layout = judged(tmp_path / "judged", budget=BudgetSettings(int8=Limits(sqnr_db=120)))
    with imported(unpack(wheel_of(layout, tmp_path / "out"))) as module:
        assert self_check(module) == 0
    assert "did not pass its budget" in capsys.readouterr().out.splitlines()[-1]
