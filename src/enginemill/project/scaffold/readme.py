"""What a project tells someone who has just cloned it."""

import os
from pathlib import Path

from enginemill.project.scaffold.requirements import requirements_file
from enginemill.project.scaffold.undo import Edits

_TITLE = "# Inference engines\n"
_TEXT = """
enginemill builds, checks and versions this project's engines. `params.yaml` lists the models and
precisions, `conf/` has the settings, and `reports/summary.md` has the latest results.

## In a fresh clone

Git holds the settings and the metrics. The models, data and engines are in a DVC remote.

```sh
python -m venv .venv && . .venv/bin/activate
pip install -r {requirements}
dvc pull
dvc repro
```

If `dvc pull` finds no remote, whoever has the files must run `dvc remote add --default store URL`,
commit `.dvc/config`, and run `dvc push`.

## Every day

| After | Run |
| --- | --- |
| Changing a model, its data or a setting | `dvc repro`, then commit, `dvc push` and `git push` |
| `git pull` or `git checkout` | `dvc pull` |
| `git merge`, `git rebase` or `git cherry-pick` | `enginemill merge`, then `dvc repro` |
"""


def write_readme(root: Path, edits: Edits) -> Path | None:
    """Under another name if the folder has a README. Gives the file, unless none was needed."""
    text = _TITLE + _TEXT.format(requirements=requirements_file(root).name)
    readmes = [path for path in root.iterdir() if path.name.lower().startswith("readme")]
    if any(path.is_file() and path.read_bytes().startswith(_TITLE.encode()) for path in readmes):
        return None
    path = root / ("README-enginemill.md" if readmes else "README.md")
    if os.path.lexists(path):
        return None
    edits.write(path, text)
    return path
