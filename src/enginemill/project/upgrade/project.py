"""Upgrading a project's files: all of them, or none."""

import codecs
import json
import logging
import os
from collections.abc import Iterator
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo
from omegaconf import OmegaConf
from ruamel.yaml.error import YAMLError

from enginemill.config.compose import compose_config
from enginemill.config.precedence import dotted
from enginemill.core.errors import InputError
from enginemill.core.folder_lock import exclusive_use
from enginemill.core.layout import CONF, PARAMS, PIPELINE, Layout
from enginemill.project.params import read_params
from enginemill.project.repository import repository_roots
from enginemill.project.scaffold.readme import write_readme
from enginemill.project.scaffold.requirements import needs, record_requirements, requirements_file
from enginemill.project.scaffold.template import LATER_LINES, VARIANTS, template_files
from enginemill.project.scaffold.undo import Edits, all_or_nothing
from enginemill.project.scaffold.workflow import workflow_file, write_workflow
from enginemill.project.upgrade.merge import ABSENT, Merge, content, dump, merge_lines, parse
from enginemill.project.upgrade.pipeline import is_earlier, merge_pipeline, with_opbench, written_by

RELEASES = Path(__file__).parent / "releases"
"""Holds <version>.json: the lines of each file that `template_files` gave in that release."""

_log = logging.getLogger(__name__)


def upgrade_project(root: Path, workflow: bool = False) -> list[str]:
    """Gives a line for each change, and none if the project is up to date."""
    with exclusive_use(root), all_or_nothing() as edits:
        bases = _written_then(root)
        changes = [
            f"{name}: lines appended"
            for name, lines in LATER_LINES.items()
            if edits.add_lines(root / name, lines)
        ]
        if not bases:
            return [*changes, *_team_files(root.resolve(), False, workflow, edits)]
        files, before = template_files(), _settings(root)
        files[PIPELINE] = with_opbench(bases[PIPELINE], files[PIPELINE])
        changes += _add_variants(root / PARAMS, edits)
        conflicts: list[str] = []
        # dvc.yaml comes last, so after a kill the project still counts as old.
        for name, new in files.items():
            merge = Merge()
            if _upgrade_file(root / name, bases.get(name), new, merge, edits):
                changes += [f"{name}: {place}" for place in merge.changed or ["updated"]]
            conflicts += [_conflict(name, *kept) for kept in merge.kept.items()]
        changes += _new_defaults(before, _settings(root))
        _check_pipeline(root)
        changes += _team_files(root.resolve(), True, workflow, edits)
    for conflict in conflicts:
        _log.warning("%s", conflict)
    return changes


def _team_files(root: Path, older: bool, workflow: bool, edits: Edits) -> Iterator[str]:
    """A project of this release that lacks one has deleted it."""
    path = requirements_file(root)
    wanted = older or workflow or path.exists()
    if wanted and record_requirements(root, needs(root), edits, repin=True):
        yield f"{path.name}: the packages that the project needs"
    if older and (readme := write_readme(root, edits)):
        yield f"{readme.name}: what to do in a fresh clone"
    if workflow and write_workflow(root, top := repository_roots(root)[0], edits):
        yield f"{os.path.relpath(workflow_file(root, top), root)}: checks each pull request"


def _written_then(root: Path) -> dict[str, str]:
    """The template of the release that wrote the project. Empty if that is this release."""
    path, now = root / PIPELINE, version("enginemill")
    then = written_by(parse(_read(path))) if path.is_file() else None
    if then is None:
        raise InputError(
            f"{root.resolve()} has no {PIPELINE} with enginemill's `configure` stage. "
            "Run this in a project's folder."
        )
    if then == now:
        return {}
    for release in RELEASES.glob("*.json"):
        if release.stem == then and is_earlier(then):
            return {name: "".join(text) for name, text in json.loads(release.read_bytes()).items()}
    raise InputError(
        f"{PIPELINE} was written by enginemill {then}, which is no release before this one, {now}. "
        "Upgrade enginemill, or correct stages.configure.meta.enginemill."
    )


def _upgrade_file(path: Path, base: str | None, new: str, merge: Merge, edits: Edits) -> bool:
    """Whether it changed. A file that the user has deleted stays deleted."""
    if base == new or (base is not None and not path.exists()):
        return False
    mine = _read(path) if path.exists() else ""
    base = base or ""
    merged = new if mine == base else merge_lines(base, mine, new)
    if path.suffix == ".yaml" and mine:
        if path.name == PIPELINE:
            by_keys = merge_pipeline(merge, base, mine, new)
        else:
            document = merge.values(parse(base), parse(mine), parse(new))
            by_keys = dump(document) if merge.changed else mine
        if merged is None or content(merged) != content(by_keys):
            merged = by_keys
    elif merged is None:
        merge.kept[""], merged = new, mine
    if merged != mine:
        _write(path, merged, edits)
    return merged != mine


def _conflict(name: str, place: str, new: Any) -> str:
    if not place:
        return f"{name} stays as you have it. `enginemill init` shows today's, in a new folder."
    today = "none" if new is ABSENT else json.dumps(new)
    return f"{name}: {place} stays as you have it. A new project has {today}."


def _add_variants(path: Path, edits: Edits) -> Iterator[str]:
    """The key is optional, so a file that cannot take it at its end goes without."""
    text = _read(path)
    longer = f"{text.rstrip()}\n\n{VARIANTS}"
    if isinstance(old := content(text), dict) and content(longer) == old | {"variants": {}}:
        _write(path, longer, edits)
        yield f"{path.name}: variants"


def _settings(root: Path) -> dict[str, dict[str, Any]]:
    """What conf/ gives each model, even one that is left out for now, and a model yet to come."""
    models = [path.stem for path in Layout(root, "any").config.parent.glob("[!.]*.yaml")]
    found = {}
    for model in (*sorted(models), None):
        plain: Any = OmegaConf.to_container(compose_config(root / CONF, model))
        found[model or "a new model"] = dotted(plain)
    return found


def _new_defaults(before: dict[str, dict[str, Any]], after: dict[str, dict[str, Any]]) -> list[str]:
    """Only the timing may follow a new default. Any other setting could change an engine."""
    lines = []
    for model, settings in before.items():
        for key in settings | after[model]:
            old, new = (json.dumps(each.get(key)) for each in (settings, after[model]))
            if old != new and not key.startswith("benchmark."):
                raise InputError(
                    f"Upgrading {CONF}/ would change {key} from {old} to {new} for {model}, so "
                    f"nothing was changed. Set it in {CONF}/{key.partition('.')[0]}/default.yaml."
                )
            if old != new:
                lines.append(f"{key} follows the new default: {new}, where it was {old}")
    return list(dict.fromkeys(lines))


def _check_pipeline(root: Path) -> None:
    if written_by(content(_read(root / PIPELINE))) != version("enginemill"):
        raise InputError(
            f"{PIPELINE}: stages.configure.meta must take our version. Make it a mapping."
        )
    try:
        read_params(root)
        with chdir(root), Repo() as repo:
            repo.index.check_graph()
    except (DvcException, InputError) as error:
        raise InputError(f"Nothing was changed, since the result would not run: {error}") from error


def _read(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix == ".yaml":
            parse(text)
    except (UnicodeDecodeError, YAMLError) as error:
        raise InputError(f"{path} is not YAML in UTF-8. Correct it first: {error}") from error
    return text


def _write(path: Path, text: str, edits: Edits) -> None:
    """With the line ends and the byte-order mark that the file had, and through a link."""
    old = path.read_bytes() if path.exists() else b""
    mark = "\N{BYTE ORDER MARK}" if old.startswith(codecs.BOM_UTF8) else ""
    edits.write(path.resolve(), mark + (text.replace("\n", "\r\n") if b"\r\n" in old else text))
