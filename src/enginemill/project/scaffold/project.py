"""`init` and `add`: a project's files, its repositories, and its models under DVC."""

import contextlib
import logging
import os
from collections.abc import Mapping
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.repo import Repo

from enginemill.config.compose import template_folder
from enginemill.core.errors import InputError, name_list
from enginemill.core.folder_lock import exclusive_use
from enginemill.core.layout import (
    ARTIFACTS,
    CONF,
    FINGERPRINT,
    PAGE,
    PARAMS,
    PIPELINE,
    PIPELINE_LOCK,
    PLOTS,
    RESOLVED,
    SUMMARY,
    Layout,
)
from enginemill.core.storage import atomic_folder, scratch_beside
from enginemill.project.changes import edit_params
from enginemill.project.params import read_params
from enginemill.project.repository import (
    commit_tree,
    dvc_root,
    git,
    git_answer,
    git_root,
    repository_roots,
)
from enginemill.project.scaffold.model import ModelRequest, NewModel, inspect_model
from enginemill.project.scaffold.naming import model_name
from enginemill.project.scaffold.readme import write_readme
from enginemill.project.scaffold.requirements import (
    needs,
    needs_of,
    record_requirements,
    requirements_file,
)
from enginemill.project.scaffold.template import LINES, params_text, template_files
from enginemill.project.scaffold.undo import Edits, all_or_nothing
from enginemill.project.scaffold.workflow import write_workflow

_DVC_FILES = {
    ".dvc/config": "[core]\n    analytics = false\n    check_update = false\n",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
}
# What the first `dvc repro` would replace.
_OUTPUTS = (PIPELINE_LOCK, ARTIFACTS, RESOLVED, FINGERPRINT, PAGE, SUMMARY, PLOTS)


def init_project(folder: Path, request: ModelRequest, workflow: bool = False) -> str:
    """Make a folder a project around one model, and return the model's name."""
    root = folder.resolve()
    layout = Layout(root, model_name(request.source, request.name))
    files = {PARAMS: params_text(layout.name), **template_files()}
    if root.is_file():
        raise InputError(f"{root} is a file. Name the project's folder first, then the model.")
    with exclusive_use(root), all_or_nothing() as edits:
        _check_vacant(root, files)
        model = _new_model(request, layout, template_folder() / CONF)
        for name, lines in LINES.items():
            edits.add_lines(root / name, lines)
        top = _repository_to_join(root)
        _start_dvc(root, top or root, edits)
        if not top:
            _start_git(layout, edits)
        _install(model, edits)
        record_requirements(root, needs_of(Path(), model.settings), edits)
        write_readme(root, edits)
        if workflow:
            write_workflow(root, top or root, edits)
        if top:
            # `dvc exp apply` deletes a folder of which git knows nothing, ignored files and all.
            anchors = [name for name, text in _DVC_FILES.items() if _holds(root / name, text)]
            git(root, "add", "--force", "--", *anchors, str(_pointer(layout)))
        # dvc.yaml is last, since it makes the folder a project. Until then `init` can be run again.
        for name, text in files.items():
            edits.write(root / name, text)
    return layout.name


def add_model(folder: Path, request: ModelRequest) -> str:
    """Add a model to a project, and return its name."""
    root = folder.resolve()
    read_params(root)
    repository_roots(root)
    layout = Layout(root, model_name(request.source, request.name))
    with exclusive_use(root), all_or_nothing() as edits:
        models = read_params(root).models
        if layout.name in models:
            _refuse_name(layout, [layout.config])
        _install(_new_model(request, layout, root / CONF), edits)
        edits.expect(root / PARAMS)
        edit_params(root, {"models": list(dict.fromkeys([*models, layout.name]))})
        if requirements_file(root).exists():
            record_requirements(root, needs(root), edits)
    return layout.name


def _check_vacant(root: Path, files: Mapping[str, str]) -> None:
    differing = [name for name, text in files.items() if not _holds(root / name, text)]
    names = dict.fromkeys(map(str, [*differing, PIPELINE, *_OUTPUTS]))
    taken = [Path(name) for name in names if os.path.lexists(root / name)]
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


def _new_model(request: ModelRequest, layout: Layout, conf: Path) -> NewModel:
    """Its name must be free of all but what a killed run of the same command has left."""
    _refuse_name(layout, [layout.artifacts, layout.all_metrics])
    model = inspect_model(request, layout, conf)
    if not _holds(layout.config, model.config):
        _refuse_name(layout, [layout.config])
    # Files that their owner has put in place stay where they are.
    # DVC may have made the model itself a link into its cache.
    places = (request.source.resolve(), request.source.parent.resolve())
    if not any(place.is_relative_to(layout.own_files) for place in places):
        copies = model.files.copies()
        found = {path for path in layout.own_files.rglob("*") if not path.is_dir()}
        found = {path for path in found if not path.match(".*.partial")}
        if found - copies.keys() or layout.own_files.is_file():
            _refuse_name(layout, [layout.own_files])
        if copies.keys() - found:
            _refuse_name(layout, [_pointer(layout)])
    return model


def _holds(path: Path, text: str) -> bool:
    return path.is_file() and path.read_bytes() == text.encode()


def _refuse_name(layout: Layout, paths: list[Path]) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise InputError(
                f"The name '{layout.name}' is taken, since {path} exists. Choose another with "
                f"--name or, to update a model, replace its file in data/{layout.name}/."
            )


def _repository_to_join(root: Path) -> Path | None:
    """One that ignores the folder does not want it."""
    top = git_root(root)
    return top if top and not _is_ignored(top, root) else None


def _start_git(layout: Layout, edits: Edits) -> None:
    """The repository is made aside, since git will not mend one that a kill cut short."""
    root = layout.root
    edits.add_lines(root / "data/.gitignore", [f"/{layout.name}"])
    with scratch_beside(edits.expect(root / ".git")) as aside:
        aside.mkdir()
        git(aside, "init", "--quiet")
        # `dvc exp apply` deletes a folder of which git knows nothing, ignored files and all.
        anchors = [name for name in (*_DVC_FILES, "data/.gitignore") if (root / name).exists()]
        git(root, f"--git-dir={aside / '.git'}", "--work-tree=.", "add", "--force", "--", *anchors)
        # Experiments need a commit to start from. The rest is for the user to commit.
        git(aside, "update-ref", "HEAD", commit_tree(aside, git(aside, "write-tree"), "Set up DVC"))
        (aside / ".git").rename(root / ".git")


def _start_dvc(root: Path, top: Path, edits: Edits) -> None:
    """Write what `dvc init` would, unless there is a repository to join."""
    if not dvc_root(root, top):
        with atomic_folder(edits.expect(root / ".dvc")) as partial:
            for name, text in _DVC_FILES.items():
                (partial / Path(name).name).write_text(text, encoding="utf-8", newline="\n")


def _install(model: NewModel, edits: Edits) -> None:
    layout = model.layout
    root, data = layout.root, layout.own_files.parent
    for destination, source in model.files.copies().items():
        edits.copy(source, destination)
    if _is_ignored(root, _pointer(layout)):
        # Repositories often ignore data/. Git must see DVC's pointers in it, and only those.
        edits.add_lines(root / ".gitignore", ("!/data/", "/data/*", "!/data/*.dvc"))
    # DVC writes a pointer in place, so a kill may have left an empty one.
    if _holds(edits.expect(_pointer(layout)), ""):
        _pointer(layout).unlink()
    edits.expect(data / ".gitignore")
    logging.getLogger("dvc").setLevel(logging.WARNING)
    try:
        with contextlib.chdir(root), Repo() as repo:
            repo.add(str(layout.own_files.relative_to(root)))
    except DvcException as error:
        raise InputError(f"DVC cannot track {layout.own_files}: {error}") from error
    edits.write(layout.config, model.config)


def _is_ignored(folder: Path, path: Path) -> bool:
    return path != folder and git_answer(folder, "check-ignore", "--", str(path)) is not None


def _pointer(layout: Layout) -> Path:
    return layout.own_files.with_suffix(".dvc")
