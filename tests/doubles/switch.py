"""Switching the doubles on, and finding what `.ci/tensorrt` has prepared."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

from tests.doubles.gpu import GPU

ROOT = Path(__file__).parents[2]
TENSORRT_SITE = Path(__file__).with_name("tensorrt_site")
RTX_SITE = Path(__file__).with_name("rtx_site")
PYCUDA_SITE = Path(__file__).with_name("pycuda_site")
VERSIONS = {"10.3": "10.3.0", "10.16": "10.16.1.11", "11.4": "11.4.0.106"}
_BACKEND = "enginemill.backends.tensorrt"


def prepared(name):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "enginemill-tests" / sys.implementation.cache_tag / name
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"{name} is not prepared: run .ci/tensorrt")
    return folder


def environment(release):
    """For a child process that is to find the doubles."""
    return {
        "PYTHONPATH": os.pathsep.join(map(str, [TENSORRT_SITE, PYCUDA_SITE, ROOT])),
        "DOUBLE_TENSORRT_VERSION": VERSIONS[release],
    }


def on_standin_driver():
    """Whether this process runs the real PyCUDA in place of its double."""
    return "tests.doubles.standin_driver" in sys.modules


@contextmanager
def doubled(release):
    """Import the doubles, and the backend afresh on them, as a new process would."""
    real_pycuda = on_standin_driver()
    packages = ["tensorrt", "tensorrt_rtx", _BACKEND, *(() if real_pycuda else ("pycuda", "cuda"))]
    sites = [TENSORRT_SITE, RTX_SITE, *(() if real_pycuda else [PYCUDA_SITE])]

    def remove_modules():
        names = [name for name in sys.modules if f"{name}.".startswith(prefixes)]
        # The real PyCUDA's context is held for the life of the process.
        return {n: sys.modules.pop(n) for n in names if not (real_pycuda and n == device)}

    prefixes, device = tuple(f"{name}." for name in packages), f"{_BACKEND}.device"
    saved = remove_modules()
    try:
        with (
            mock.patch.dict(os.environ, DOUBLE_TENSORRT_VERSION=VERSIONS[release]),
            mock.patch.object(sys, "path", [*map(str, sites), *sys.path]),
        ):
            yield
        assert not GPU.contexts.stack, "a context was left current"
    finally:
        remove_modules()
        sys.modules.update(saved)
