"""A wheel's `load`: the steps of `enginemill.load`, with advice that fits an installed wheel."""

import importlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from enginemill.backends.loaded import Engine
from enginemill.backends.manifest import Manifest
from enginemill.backends.protocol import Runner
from enginemill.core.errors import BackendUnavailableError, InputError
from enginemill.core.layout import MANIFEST
from enginemill.core.storage import REMAKE, check_hashes

ENGINE = "engine"

_REINSTALL = "Install the wheel again, with `pip install --force-reinstall --no-deps WHEEL`."
_COMPILES = "PyCUDA compiles as it installs, so put nvcc on PATH (it is in /usr/local/cuda/bin)."
_FOR_TENSORRT = (
    "On a Jetson, TensorRT comes with JetPack: use the system's Python, or a virtual environment "
    "made with --system-site-packages, and run `pip install 'WHEEL[jetson]'`. Elsewhere run "
    f"`pip install 'WHEEL[gpu]'`, or 'WHEEL[gpu-cu12]' if `nvidia-smi` shows CUDA 12. {_COMPILES}"
)
# By backend, the module that a wheel's extras bring beside PyCUDA, and how to install both.
_GPU_LIBRARIES = {
    "tensorrt": ("tensorrt", _FOR_TENSORRT),
    "emulated": ("tensorrt", _FOR_TENSORRT),
    "tensorrt-rtx": ("tensorrt_rtx", f"Run `pip install 'WHEEL[rtx-gpu]'`. {_COMPILES}"),
}


def load_packaged(
    root: Path, check: Callable[[Manifest], None], open_runner: Callable[[Path, Manifest], Runner]
) -> Engine:
    """`root` is the wheel's module. The two functions are those of the engine's backend."""
    folder = root.resolve() / ENGINE
    with advice_for_a_wheel():
        if not (folder / MANIFEST).is_file():
            raise InputError(f"{folder} holds no engine. {_REINSTALL}")
        manifest = Manifest.read(folder)
        check_hashes(folder, manifest.files)
        _require_gpu_libraries(manifest.backend)
        check(manifest)
        return Engine(manifest, open_runner(folder, manifest))


@contextmanager
def advice_for_a_wheel() -> Iterator[None]:
    """The shared code tells its users to run DVC and uv, which a wheel's users do not have."""
    try:
        yield
    except ImportError as error:
        raise BackendUnavailableError(
            f"The engine's runtime cannot be imported ({error}). Install the wheel with its "
            "dependencies: `pip install WHEEL`."
        ) from error
    except InputError as error:
        message = str(error).replace(REMAKE, _REINSTALL)
        error.args = (re.sub(r"uv sync --extra ([\w-]+)", r"pip install 'WHEEL[\1]'", message),)
        raise


def _require_gpu_libraries(backend: str) -> None:
    if backend not in _GPU_LIBRARIES:
        return
    library, advice = _GPU_LIBRARIES[backend]
    for module in (library, "pycuda.driver"):
        try:
            importlib.import_module(module)
        except (ImportError, OSError) as error:
            raise BackendUnavailableError(
                f"This engine runs on an NVIDIA GPU, and {module} cannot be imported ({error}). "
                f"{advice}"
            ) from error
