"""`init` and `add`: a project's files, its repositories, and its models under DVC."""

import contextlib
import logging
import shutil
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.repo import Repo

from enginemill.config.compose import template_folder
from enginemill.errors import InputError, name_list
from enginemill.pipeline import dvc_locks
from enginemill.pipeline.changes import edit_params
from enginemill.pipeline.layout import (
    CONF,
    FINGERPRINT,
    OPBENCH_METRICS,
    PARAMS,
    RESOLVED,
    Layout,
)
from enginemill.pipeline.params import read_params
from enginemill.pipeline.repository import (
    commit_tree,
    dvc_root,
    git,
    git_answer,
    git_root,
    repository_roots,
)
from enginemill.pipeline.scaffold.model import ModelRequest, NewModel, inspect_model
from enginemill.pipeline.scaffold.naming import model_name
from enginemill.pipeline.scaffold.undo import Edits, all_or_nothing

_PARAMS = """\
# What `dvc repro` builds. Each model's settings are in conf/model/<name>.yaml.
models: [{name}]
precisions: [fp32, fp16, int8]  # mixed is also a choice
backend: auto  # or tensorrt, onnxruntime, openvino, emulated

# Settings for `all` models, or for one by its name, that take precedence over conf/:
#   dvc exp run -S +overrides.{name}.calibration.method=entropy
overrides:
  all: {{}}
"""
_DVC_FILES = {
    ".dvc/config": "[core]\n    analytics = false\n    check_update = false\n",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
}
_GIT_IGNORED = ("/artifacts/", "/reports/index.html", "__pycache__/", ".*.partial")
_DVC_IGNORED = ("__pycache__/", ".*.partial", ".*.tmp", ".DS_Store", "Thumbs.db")
# What the first `dvc repro` would replace.
_OUTPUTS = (
    *("dvc.lock", "artifacts", RESOLVED, FINGERPRINT, OPBENCH_METRICS),
    *("reports/index.html", "reports/summary.md", "reports/plots"),
)


def init_project(folder: Path, request: ModelRequest) -> str:
    """Make a folder a project around one model, and return the model's name."""
    root = folder.resolve()
    layout = Layout(root, model_name(request.source, request.name))
    template = template_folder()
    shipped = [Path("dvc.yaml"), *_shipped_conf(template)]
    _check_vacant(root, shipped)
    _check_new(layout, request)
    model = inspect_model(request, layout, template / CONF)
    with all_or_nothing() as edits:
        for path in shipped:
            shutil.copyfile(template / path, edits.expect(root / path))
        edits.write(root / PARAMS, _PARAMS.format(name=layout.name))
        edits.add_lines(root / ".gitignore", _GIT_IGNORED)
        edits.add_lines(root / ".dvcignore", _DVC_IGNORED)
        started = _start_git(root, edits)
        anchors = _start_dvc(root, edits)
        _install(model, edits)
        # `dvc exp apply` deletes a folder of which git knows nothing, ignored files and all.
        anchors.append("data/.gitignore" if started else str(_pointer(layout)))
        git(root, "add", "--force", "--", *(name for name in anchors if (root / name).exists()))
        if started:
            # Experiments need a commit to start from. The rest is for the user to commit.
            first = commit_tree(root, git(root, "write-tree"), "Set up DVC")
            git(root, "update-ref", "HEAD", first)
    return layout.name


def add_model(folder: Path, request: ModelRequest) -> str:
    """Add a model to a project, and return its name."""
    root = folder.resolve()
    params = read_params(root)
    repository_roots(root)
    layout = Layout(root, model_name(request.source, request.name))
    _check_new(layout, request)
    model = inspect_model(request, layout, root / CONF)
    with all_or_nothing() as edits:
        edits.expect(root / PARAMS)
        edit_params(root, {"models": list(dict.fromkeys([*params.models, layout.name]))})
        _install(model, edits)
    return layout.name


def _shipped_conf(template: Path) -> list[Path]:
    """Every file of conf/ but those of the example models."""
    files = sorted(path for path in (template / CONF).rglob("*") if path.is_file())
    examples = template / CONF / "model"
    return [path.relative_to(template) for path in files if not path.is_relative_to(examples)]


def _check_vacant(root: Path, shipped: list[Path]) -> None:
    if root.is_file():
        raise InputError(f"{root} is a file. Name the project's folder first, then the model.")
    written = [*map(Path, (PARAMS, *_OUTPUTS)), *shipped]
    taken = [path for path in written if (root / path).exists()]
    if taken and _is_project(root):
        raise InputError(f"{root} is a project already. Run `enginemill add` there.")
    if taken:
        raise InputError(
            f"{root} already has {name_list(taken)}, which a project would overwrite. "
            f"Name a new folder inside it, such as {root / 'engines'}: "
            "a project there joins the same repository."
        )


def _is_project(root: Path) -> bool:
    try:
        read_params(root)
    except InputError:
        return False
    return True


def _check_new(layout: Layout, request: ModelRequest) -> None:
    paths = [_config_file(layout), layout.artifacts, layout.root / "metrics" / layout.name]
    # Files that their owner has put in place stay where they are.
    if not request.source.resolve().is_relative_to(layout.own_files):
        paths += [layout.own_files, _pointer(layout)]
    for path in paths:
        if path.exists():
            raise InputError(
                f"The name '{layout.name}' is taken, since {path} exists. Choose another with "
                f"--name or, to update a model, replace its file in data/{layout.name}/."
            )


def _start_git(root: Path, edits: Edits) -> bool:
    """False if there is a repository to join. One that ignores the folder does not want it."""
    top = git_root(root)
    if top and not _is_ignored(top, root):
        return False
    edits.expect(root / ".git")
    git(root, "init", "--quiet")
    return True


def _start_dvc(root: Path, edits: Edits) -> list[str]:
    """Write what `dvc init` would, unless there is a repository to join, and list the files."""
    if dvc_root(root, git_root(root) or root):
        return []
    for name, text in _DVC_FILES.items():
        edits.write(root / name, text)
    return list(_DVC_FILES)


def _install(model: NewModel, edits: Edits) -> None:
    layout = model.layout
    root, data = layout.root, layout.own_files.parent
    edits.write(_config_file(layout), model.config)
    for destination in model.files.sources:
        edits.expect(destination)
    model.files.copy()
    if _is_ignored(root, _pointer(layout)):
        # Repositories often ignore data/. Git must see DVC's pointers in it, and only those.
        edits.add_lines(root / ".gitignore", ("!/data/", "/data/*", "!/data/*.dvc"))
    edits.expect(_pointer(layout))
    edits.expect(data / ".gitignore")
    logging.getLogger("dvc").setLevel(logging.WARNING)
    dvc_locks.protect()
    try:
        with contextlib.chdir(root), Repo() as repo:
            repo.add(str(layout.own_files.relative_to(root)))
    except DvcException as error:
        raise InputError(f"DVC cannot track {layout.own_files}: {error}") from error


def _is_ignored(folder: Path, path: Path) -> bool:
    return path != folder and git_answer(folder, "check-ignore", "--", str(path)) is not None


def _config_file(layout: Layout) -> Path:
    return layout.root / CONF / "model" / f"{layout.name}.yaml"


def _pointer(layout: Layout) -> Path:
    return layout.own_files.with_suffix(".dvc")
