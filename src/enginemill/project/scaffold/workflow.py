"""The GitHub Actions workflow that checks a project's pull requests."""

import json
import os
import re
import sys
from pathlib import Path
from urllib.parse import quote

from enginemill.core.errors import InputError
from enginemill.core.telemetry import ALL_OFF
from enginemill.project.scaffold.requirements import requirements_file
from enginemill.project.scaffold.undo import Edits

_TEMPLATE = Path(__file__).with_name("workflow.yml")


def workflow_file(root: Path, top: Path) -> Path:
    """GitHub looks only at the top of a repository, which may hold several projects."""
    parts = (quote(part, safe="") for part in root.relative_to(top).parts)
    return top / ".github/workflows" / f"{'-'.join(['enginemill', *parts])}.yml"


def write_workflow(root: Path, top: Path, edits: Edits) -> bool:
    """Gives whether it was written. A file that differs is the user's."""
    path, text = workflow_file(root, top), _text(root, top)
    if not os.path.lexists(path):
        edits.write(path, text)
        return True
    if not path.is_file() or path.read_bytes().replace(b"\r\n", b"\n") != text.encode():
        raise InputError(
            f"{path} exists, so nothing was changed. Move it away to get a new workflow, or "
            "leave out --github-actions."
        )
    return False


def _text(root: Path, top: Path) -> str:
    folder = root.relative_to(top).as_posix()
    if "${{" in folder:
        raise InputError(f"GitHub would read the '${{{{' in {root} as an expression. Rename it.")
    quoted = {
        "NAME": "enginemill" if root == top else f"enginemill ({folder})",
        "FOLDER": folder,
        "PYTHON": f"{sys.version_info.major}.{sys.version_info.minor}",
    }
    values = {key: json.dumps(value, ensure_ascii=False) for key, value in quoted.items()} | {
        "REQUIREMENTS": requirements_file(root).name,
        "TELEMETRY": "\n".join(f'  {name}: "{value}"' for name, value in ALL_OFF.items()),
    }
    return re.sub(r"@([A-Z]+)@", lambda found: values[found[1]], _TEMPLATE.read_text("utf-8"))
