"""A wheel's Python files: copies of the very modules that `enginemill.load` runs.

Only their import statements change, so a wheel has no second runner that could drift from ours.
"""

import ast
import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

_OURS = "enginemill"
_SHIPPED = f"{_OURS}.tools.package.wheel.shipped"
# Of the user's text only the module's name gets in here, and that is an ASCII identifier.
_INIT = '''\
"""An inference engine, packaged by enginemill. provenance.json says where it came from.

    with load() as engine:
        outputs = engine.run({{"input name": array}})
"""

from pathlib import Path as _Path

from enginemill.backends.loaded import Engine as _Engine
from enginemill.core.errors import InputError
from {loader} import check as _check, open_runner as _open_runner
from {shipped}.loading import load_packaged as _load_packaged

__all__ = ["InputError", "load"]


def load() -> _Engine:
    """Load the engine, refusing one that is damaged or does not fit this machine."""
    return _load_packaged(_Path(__file__).parent, _check, _open_runner)
'''
_MAIN = '''\
"""Checks the engine on the bundled samples."""

import sys
from pathlib import Path

from {name} import load
from {shipped}.self_check import main

if __name__ == "__main__":
    sys.exit(main(Path(__file__).parent, load))
'''


def python_files(name: str, loader: str) -> dict[str, bytes]:
    """By their paths within the module `name`."""
    fields = {"name": name, "loader": loader, "shipped": _SHIPPED}
    texts = {"__init__.py": _INIT.format(**fields), "__main__.py": _MAIN.format(**fields)}
    waiting = [module for text in texts.values() for module in _imported(text)]
    texts[f"_{_OURS}/__init__.py"] = '"""The part of enginemill that runs this engine."""\n'
    package = Path(str(files(_OURS)))
    while waiting:
        parts = waiting.pop().split(".")[1:]
        # The packages around a module, and the module. A last part that is neither is a member.
        for depth in range(1, len(parts) + 1):
            stem = "/".join(parts[:depth])
            for path in (f"{stem}.py", f"{stem}/__init__.py"):
                if f"_{_OURS}/{path}" not in texts and (package / path).is_file():
                    text = texts[f"_{_OURS}/{path}"] = (package / path).read_text(encoding="utf-8")
                    waiting.extend(_imported(text))
    statement = re.compile(rf"^( *from ){_OURS}(?=\.[\w.]+ import )", re.MULTILINE)
    return {
        path: statement.sub(rf"\g<1>{name}._{_OURS}", text).encode() for path, text in texts.items()
    }


def _imported(text: str) -> Iterator[str]:
    """What a module imports from us, inside functions too."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(f"{_OURS}."):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
