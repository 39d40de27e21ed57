"""The source model, in whichever format, behind one interface."""

import copy
import gc
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Protocol

from enginemill.core.errors import InputError
from enginemill.core.settings.model import ModelSettings
from enginemill.core.signature import Array, Arrays
from enginemill.sources.formats import Framework, checked_format, source_file

if TYPE_CHECKING:
    import onnx_ir as ir

RANGES_KEY = "enginemill.ranges"
"""Where a model from `to_onnx` may note each input's `TensorSpec.ranges`, as JSON by name."""
UNTRACED_KEY = "enginemill.untraced"
"""Likewise for `Signature.untraced`."""


class Source(Protocol):
    framework: str
    converted: bool
    """Whether its operators are another framework's, and were translated."""

    def to_onnx(self) -> "ir.Model":
        """A new ONNX model that computes the same, not yet cleaned."""

    def run(self, inputs: Arrays) -> dict[str, Array]:
        """Run in the source's own framework, under the exported names. Raises RunError."""


# Another framework's model is slow to load, so the one just exported waits for its reference run.
_kept: list[tuple[object, Source]] = []


@contextmanager
def open_source(settings: ModelSettings, keep: bool = False) -> Iterator[Source]:
    """Open the model. With `keep` it is read afresh, and the next call may reuse it."""
    path, found = source_file(settings.path), checked_format(settings.path)
    require(found.framework, f"Reading {settings.path}")
    files = [] if path is None else sorted(path.rglob("*")) if path.is_dir() else [path]
    key = (copy.deepcopy(settings), [(file.resolve(), file.stat().st_ctime_ns) for file in files])
    source = next((source for known, source in _kept if known == key and not keep), None)
    _kept.clear()
    source = source or _imported(found.framework)(found.name, settings)
    yield source
    if keep and source.converted:
        _kept.append((key, source))


def _imported(framework: Framework) -> Any:
    """Importing one makes a great many objects, and searching those for garbage is slow."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return pkgutil.resolve_name(framework.source)
    finally:
        if collecting:
            gc.enable()


def require(framework: Framework, purpose: str) -> None:
    if not all(map(find_spec, framework.modules)):
        extra = framework.modules[0]
        raise InputError(
            f"{purpose} needs {framework.title}, which is not installed. Install enginemill with "
            f"its `{extra}` extra: pip install 'enginemill[{extra}]'."
        )
