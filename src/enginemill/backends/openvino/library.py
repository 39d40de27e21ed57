"""Importing OpenVINO with its telemetry off, and explaining its errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from enginemill.core.errors import BackendUnavailableError, InputError
from enginemill.core.telemetry import OPENVINO_OFF


def installed_version() -> str:
    try:
        return version("openvino")
    except PackageNotFoundError:
        raise BackendUnavailableError(
            "backend=openvino needs OpenVINO, which is not installed. "
            "Install enginemill with its `openvino` extra."
        ) from None


def import_openvino() -> Any:
    os.environ.update(OPENVINO_OFF)
    import openvino

    return openvino


@contextmanager
def explained(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error) is not RuntimeError and "openvino" not in type(error).__module__:
            raise
        lines = [line for line in str(error).splitlines() if line and "src/" not in line]
        raise InputError(
            f"OpenVINO cannot {action}: {' '.join(lines) or error}\n"
            "Change what it names, or use backend=onnxruntime."
        ) from error
