"""Engines with a verdict, the wheels made of them, and those wheels imported."""

import importlib
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import onnx

from enginemill.cli.main import main
from enginemill.core.layout import Layout
from enginemill.core.settings.model import ModelSettings
from enginemill.core.settings.root import Settings
from enginemill.stages.resolved import as_resolved
from enginemill.stages.runner import run_stage
from enginemill.stages.table import STAGES
from tests.project.projects import MODEL_STAGES
from tests.workbench import graph, normal

RELEASED = Path(__file__).parents[2] / "stored/format-1"
REAL = {"calibration": normal(64, 32, seed=1), "evaluation": normal(64, 32, seed=2)}


def classifier():
    return graph(
        """(float[N,32] x) => (float[N,8] y, int64[N] top) {
            h = MatMul(x, w1)  r = Relu(h)  y = MatMul(r, w2)
            top = ArgMax<axis=1, keepdims=0>(y) }""",
        w1=normal(32, 64, scale=0.2),
        w2=normal(64, 8, scale=0.2),
    )


def judged(root, backend="onnxruntime", precision="int8", model=None, data=REAL, **fields):
    """The layout of an engine that was built and compared, by the stages, in this process."""
    root.mkdir(exist_ok=True)
    onnx.save(model or classifier(), root / "net.onnx")
    source = ModelSettings(path=str(root / "net.onnx"))
    settings = Settings(backend=backend, precision=precision, model=source, **fields)
    settings.calibration.small_layers = True
    for split in REAL:
        if data:
            np.savez(root / f"{split}.npz", x=data[split])
            getattr(settings.data, split).path = str(root / f"{split}.npz")
        else:
            getattr(settings.data, split).batches = 4
    layout = Layout(root, "net", precision)
    for stage in (*MODEL_STAGES, "calibrate", "convert", "build", "compare"):
        run_stage(STAGES[stage], layout, as_resolved(settings))
    return layout


def package(engine, out, *options):
    return main(["package", str(engine), "--format", "wheel", "--out", str(out), *options])


def wheel_of(layout, out, *options):
    assert package(layout.engine, out, "--allow-missed", *options) == 0
    (wheel,) = out.iterdir()
    return wheel


def unpack(wheel):
    site = wheel.parent.with_name(f"{wheel.parent.name}-site")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    return site


@contextmanager
def imported(site, name="net"):
    """The wheel's module, as a new process would import it."""
    try:
        with mock.patch.object(sys, "path", [str(site), *sys.path]):
            yield importlib.import_module(name)
    finally:
        for each in [each for each in sys.modules if each.partition(".")[0] == name]:
            del sys.modules[each]


def inside(module, name):
    """The wheel's own copy of one of our modules."""
    return importlib.import_module(f"{module.__name__}._enginemill.{name}")


def self_check(module, change=None):
    """The exit status of `python -m`, for an engine whose outputs pass through `change`."""

    def load():
        engine = module.load()
        run = engine.run
        engine.run = lambda inputs: change(run(inputs)) if change else run(inputs)
        return engine

    check = inside(module, "tools.package.wheel.shipped.self_check")
    return check.main(Path(module.__file__).parent, load, [])
