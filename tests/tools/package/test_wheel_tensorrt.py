"""Wheels for TensorRT, on the doubles and with NVIDIA's builder. No real plan runs here."""

import importlib
import json
import shlex
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from packaging.metadata import Metadata

import enginemill
from enginemill.backends.manifest import Manifest
from enginemill.cli.main import main
from enginemill.core.layout import Layout
from enginemill.core.settings.build import BuildSettings
from enginemill.core.settings.tensorrt import TensorRTSettings
from tests.backends.tensorrt.engines import PLUGIN, compile_library
from tests.builder.real import needs_builder
from tests.doubles.gpu import GPU
from tests.doubles.switch import doubled
from tests.tools.package.wheels import imported, judged, package, self_check, unpack, wheel_of
from tests.workbench import graph, normal

X = {"x": normal(3, 32)}
BUILDING = "Building the plan for"


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    settings = TensorRTSettings(optimization_level=5, workspace_mib=64, version_compatible=True)
    build = BuildSettings(tensorrt=settings)
    return judged(tmp_path_factory.mktemp("emulated"), "emulated", build=build, shapes="x:1~4~9,32")


@pytest.fixture(scope="module")
def wheel(layout, tmp_path_factory):
    return wheel_of(layout, tmp_path_factory.mktemp("wheel") / "out")


@pytest.fixture(scope="module")
def site(wheel):
    return unpack(wheel)


@pytest.fixture(autouse=True)
def plans(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    GPU.reset()
    yield tmp_path / "caches/enginemill/plans"
    GPU.reset()


@pytest.fixture
def builds(site, caplog):
    """Loads and runs the wheel as a new process would, and says whether it built a plan."""

    def load(release="10.3"):
        caplog.clear()
        with doubled(release), imported(site) as module, module.load() as engine:
            assert engine.run(X)["y"].shape == (3, 8)
        return BUILDING in caplog.text

    return load


def requirements(wheel, extra):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = [name for name in archive.namelist() if name.endswith("/METADATA")]
        found = Metadata.from_email(archive.read(name), validate=True).requires_dist
    return {
        r.name: r.specifier for r in found if not r.marker or r.marker.evaluate({"extra": extra})
    }


def test_it_holds_the_graph_for_tensorrt_and_pip_fetches_no_tensorrt_unasked(layout, wheel, site):
    held = site / "net/engine"
    assert {path.name for path in held.iterdir()} == {"graph.onnx", "manifest.json"}
    assert (held / "graph.onnx").read_bytes() == layout.graph.read_bytes()
    assert requirements(wheel, "").keys() == {"numpy"}
    assert requirements(wheel, "jetson").keys() == {"numpy", "pycuda"}
    assert "10.3.0" in requirements(wheel, "gpu")["tensorrt"]


@pytest.mark.parametrize("release", ["10.3", "11.4"])
def test_it_builds_the_plan_with_our_settings_and_gives_what_was_predicted(
    layout, site, plans, release
):
    with doubled(release), imported(site) as module:
        assert self_check(module) == 0
        with module.load() as theirs, enginemill.load(layout.engine) as predicted:
            np.testing.assert_array_equal(theirs.run(X)["y"], predicted.run(X)["y"])
    (kept,) = plans.iterdir()
    plan = json.loads(kept.read_bytes())
    assert (plan["strongly_typed"], plan["level"], plan["flags"]) == (True, 5, [])
    assert plan["pools"] == {"WORKSPACE": 64 << 20}
    assert plan["profiles"] == [[{"x": [[1, 32], [4, 32], [9, 32]]}, {}]]


def test_a_plan_is_kept_for_each_tensorrt_and_gpu(builds, plans):
    assert [builds(), builds(), builds("11.4"), builds("11.4")] == [True, False, True, False]
    GPU.name = "Another GPU"
    assert [builds(), builds()] == [True, False]
    GPU.reset()
    assert not builds()
    assert len(list(plans.iterdir())) == 3


def test_a_damaged_or_foreign_plan_is_built_again(builds, plans, tmp_path):
    other = judged(tmp_path / "other", "emulated", "fp16", shapes="x:1~4~9,32")
    site = unpack(wheel_of(other, tmp_path / "out"))
    with doubled("10.3"), imported(site) as module:
        module.load().close()
    (foreign,) = plans.iterdir()
    assert builds()
    (kept,) = set(plans.iterdir()) - {foreign}
    good = kept.read_bytes()
    for content in good[:-1], foreign.read_bytes():
        kept.write_bytes(content)
        assert [builds(), builds(), kept.read_bytes()] == [True, False, good]


def test_a_plan_that_tensorrt_refuses_is_built_again(builds, site, monkeypatch, caplog):
    assert builds()
    with doubled("10.3"), imported(site) as module:
        runtime = importlib.import_module("tensorrt").Runtime
        real, refusals = runtime.deserialize_cuda_engine, [None]
        monkeypatch.setattr(
            runtime,
            "deserialize_cuda_engine",
            lambda self, plan: refusals.pop() if refusals else real(self, plan),
        )
        module.load().close()
    assert "so the plan is built again. TensorRT could not load" in caplog.text


def test_with_no_cache_that_can_be_written_it_still_runs(builds, plans, caplog):
    plans.parents[1].write_text("a file is in the way")
    assert [builds(), builds()] == [True, True]
    assert "Set XDG_CACHE_HOME" in caplog.text


def test_with_no_tensorrt_or_no_gpu_it_says_what_to_do(site, monkeypatch, capsys):
    GPU.count = 0
    with doubled("10.3"), imported(site) as module:
        assert self_check(module) == 2
    assert "No NVIDIA GPU can be used" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    with imported(site) as module:
        assert self_check(module) == 2
    assert "--system-site-packages" in capsys.readouterr().err


def test_what_jetpack_6_or_its_gpu_cannot_build_is_said(tmp_path, capsys):
    model = graph(
        "(float[N,32] x) => (float[N,32] y) { y = RMSNormalization(x, g) }", 23, g=normal(32)
    )
    wheel_of(judged(tmp_path / "new", "emulated", "fp32", model), tmp_path / "a")
    assert "TensorRT 10.3, which JetPack 6 has, would reject" in capsys.readouterr().err
    site = unpack(wheel_of(judged(tmp_path / "fp8", "emulated", "fp8"), tmp_path / "b"))
    with doubled("10.3"), imported(site) as module:
        assert self_check(module) == 2
    assert "precision=fp8 needs compute capability 8.9" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda at: at.graph.unlink(), "graph.onnx is missing"),
        (lambda at: shutil.copy(at.model, at.graph), "is not the graph that the engine was built"),
    ],
)
def test_only_the_graph_that_was_judged_is_packaged(layout, tmp_path, capsys, damage, message):
    copy = Layout(shutil.copytree(layout.root, tmp_path / "copy"), layout.name, layout.variant)
    damage(copy)
    assert package(copy.engine, tmp_path / "out", "--allow-missed") == 2
    assert message in capsys.readouterr().err


def test_an_emulated_engine_has_the_trtexec_command_for_its_graph(layout, site, capsys):
    command = Manifest.read(layout.engine).details["trtexec"]
    words = shlex.split(command)
    assert {"--stronglyTyped", "--maxShapes=x:9x32", "--builderOptimizationLevel=5"} < set(words)
    named = words[1].removeprefix("--onnx=")
    assert layout.folder / named == layout.graph
    assert (site / "net/engine" / named).is_file()
    assert main(["inspect", str(layout.engine)]) == 0
    assert command in capsys.readouterr().out


@needs_builder
def test_nvidias_builder_builds_the_plan_through_the_wheels_own_code(site):
    script = """
import importlib, pathlib, sys
ours = lambda name: importlib.import_module(f"net._enginemill.{name}")
products, folder = ours("backends.tensorrt.products"), pathlib.Path("net/engine")
products.choose(products.RTX)
manifest = ours("backends.manifest").Manifest.read(folder)
print(len(ours("tools.package.wheel.shipped.plan_cache").build_plan(folder, manifest)))
assert "enginemill" not in sys.modules
"""
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=site)) > 1000


def test_a_plan_is_packaged_with_or_without_a_gpu_and_loads_only_where_it_fits(tmp_path, capsys):
    with doubled("11.4"):
        layout = judged(tmp_path / "judged", "tensorrt", "fp16")
        measured = wheel_of(layout, tmp_path / "measured")
        GPU.count = 0
        predicted = wheel_of(layout, tmp_path / "predicted")
    assert "11.4.0.106" in (versions := requirements(measured, "gpu")["tensorrt"])
    assert "11.4.1.1" not in versions
    GPU.count = 1
    for wheel, runner in (measured, "the engine"), (predicted, "an emulation"):
        with doubled("11.4"), imported(site := unpack(wheel)) as module:
            assert self_check(module) == 0
        assert f"Limits: from what {runner}" in capsys.readouterr().out
    assert (site / "net/engine/model.plan").is_file()
    with doubled("10.3"), imported(site) as module:
        assert self_check(module) == 2
    assert "built by TensorRT 11.4.0.106, and 10.3.0 is installed" in capsys.readouterr().err


def test_a_plan_of_tensorrt_for_rtx(tmp_path):
    GPU.driver_version = 13010
    device = "enginemill.backends.tensorrt.device"
    # The double's builder, unlike the real one, wants a context.
    with doubled("11.4"), importlib.import_module(device).Device(0).active():
        wheel = wheel_of(judged(tmp_path / "judged", "tensorrt-rtx", "fp16"), tmp_path / "out")
    with doubled("11.4"), imported(unpack(wheel)) as module:
        assert self_check(module) == 0
    assert requirements(wheel, "").keys() == {"numpy"}
    assert requirements(wheel, "rtx-gpu")["tensorrt-rtx-cu13"] == "==1.7.1.116"


def test_a_model_with_a_plugin_is_held_to_the_packaged_engines_outputs(tmp_path, capsys):
    source = 'const char *operator_name = "Flip"; void getCreators(void) {}'
    library = compile_library(tmp_path / "libflip.so", source)
    build = BuildSettings(tensorrt=TensorRTSettings(plugins=[str(library)]))
    with doubled("11.4"):
        layout = judged(tmp_path / "judged", "tensorrt", "fp32", graph(PLUGIN), build=build)
        checked = unpack(wheel_of(layout, tmp_path / "checked"))
        GPU.count = 0
        unchecked = unpack(wheel_of(layout, tmp_path / "unchecked"))
    GPU.count = 1
    with doubled("11.4"), imported(checked) as module:
        assert self_check(module) == 0
        assert self_check(module, lambda outputs: {"y": -outputs["y"]}) == 1
    assert "Source outputs: none" in capsys.readouterr().out
    with doubled("11.4"), imported(unchecked) as module:
        assert self_check(module) == 2
    assert "nothing to check its outputs with" in capsys.readouterr().err
