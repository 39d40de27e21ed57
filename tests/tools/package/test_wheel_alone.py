"""A wheel's code needs only NumPy and the runtime, and runs on Python 3.10."""

import ast
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from enginemill.core.layout import Layout
from enginemill.tools.package.wheel.modules import python_files
from tests.test_side_effects import imported as guarded_imports
from tests.tools.package.wheels import RELEASED, judged, unpack, wheel_of
from tests.workbench import graph, normal

_GPU = {"tensorrt", "pycuda", "cuda"}
LOADERS = {
    "enginemill.backends.onnxruntime_runner": {"onnxruntime"},
    "enginemill.backends.openvino.runner": {"openvino"},
    "enginemill.backends.tensorrt.loading": _GPU,
    "enginemill.backends.tensorrt.rtx_loading": _GPU,
    "enginemill.tools.package.wheel.shipped.plan_cache": _GPU,
}
# Imports every module of a wheel. Any name of a library that is not installed is a class.
IMPORT_ALL = """
import importlib, pkgutil, sys

class Anything(type):
    def __getattr__(cls, name):
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        return Anything(name, (), {})

for name in "openvino tensorrt pycuda pycuda.driver".split():
    sys.modules[name] = Anything(name, (), {})
for found in pkgutil.walk_packages(["net"], "net."):
    importlib.import_module(found.name)
print(sum(name.startswith("net.") for name in sys.modules))
"""


@pytest.mark.parametrize("loader", LOADERS)
def test_every_import_is_of_the_wheel_the_standard_library_numpy_or_the_runtime(loader):
    files, modules = python_files("net", loader), set()
    for content in files.values():
        for node in ast.walk(ast.parse(content, feature_version=(3, 10))):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module)
    libraries = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names
    # Only functions for calibration and for BF16 or FP8 outputs import ml_dtypes.
    assert libraries - {"ml_dtypes"} == {"net", "numpy", *LOADERS[loader]}
    for name in modules:
        if name.startswith("net."):
            stem = name.removeprefix("net.").replace(".", "/")
            assert files.keys() & {f"{stem}.py", f"{stem}/__init__.py"}


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_telemetry_is_off_before_the_runtime_is_imported(tmp_path, backend):
    site = unpack(wheel_of(judged(tmp_path / "judged", backend, "fp32"), tmp_path / "out"))
    code = (
        "import sys; sys.path.append(sys.argv[1]); import net; net.load()\n"
        "assert not sys.modules.keys() & {'enginemill', 'onnx', 'onnx_ir', 'msgspec'}"
    )
    assert guarded_imports(tmp_path, code, site) == {backend}


@pytest.mark.slow
def test_it_installs_and_checks_itself_in_a_bare_python_310(tmp_path):
    if not (interpreter := os.environ.get("ENGINEMILL_TEST_PYTHON310")):
        pytest.skip("ENGINEMILL_TEST_PYTHON310 names no Python 3.10")
    layout = Layout(shutil.copytree(RELEASED, tmp_path / "old"), "tiny", "int8")
    wheel, venv = wheel_of(layout, tmp_path / "out"), tmp_path / "venv"
    bare = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}

    def run(*command, cwd=tmp_path, status=0):
        done = subprocess.run(command, cwd=cwd, env=bare, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    run(interpreter, "-m", "venv", venv)
    python = venv / "bin/python"
    run(python, "-m", "pip", "install", "--no-compile", "--disable-pip-version-check", wheel)
    assert sum(path.lstat().st_size for path in venv.rglob("*")) < 200e6
    said = run(python, "-m", "tiny")
    assert ", Python 3.10." in said
    assert "\nPASSED" in said

    # A real fault: in the last ONNX Runtime for 3.10, this operator is wrong far from zero.
    text = "(float[N,32] x) => (float[N,32] y) { a = Add(x, far)  y = LayerNormalization(a, g) }"
    model = graph(text, far=np.full(32, 1000, np.float32), g=normal(32))
    site = unpack(wheel_of(judged(tmp_path / "far", precision="fp32", model=model), tmp_path / "w"))
    run(sys.executable, "-m", "net", cwd=site)
    assert "TOO FAR OFF" in run(python, "-m", "net", cwd=site, status=1)

    for number, loader in enumerate(LOADERS):
        files = python_files("net", loader)
        for name, content in files.items():
            (path := tmp_path / str(number) / "net" / name).parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_bytes(content)
        assert int(run(python, "-c", IMPORT_ALL, cwd=tmp_path / str(number))) == len(files) - 1
