"""Results at a commit or a DVC experiment. Metrics are in git, so no cache or remote is needed."""

import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from enginemill.config.precedence import dotted
from enginemill.core.errors import InputError, name_list
from enginemill.core.layout import (
    CONF,
    FINGERPRINT,
    METRICS,
    PARAMS,
    PIPELINE,
    PIPELINE_LOCK,
    RESOLVED,
    Layout,
)
from enginemill.project.repository import git_answer, git_blobs
from enginemill.project.staleness import Pipeline
from enginemill.report.results import (
    WORKSPACE,
    LeftOut,
    ReadFile,
    Result,
    Revision,
    available_results,
    by_model,
    parse_results,
    reader,
    selected_variants,
    stored_variants,
)
from enginemill.stages.resolved import TOP_KEYS

_RECORDS = re.compile(
    rf"({METRICS}|{RESOLVED})/.*\.json|{CONF}/.*|data/[^/]*\.dvc|data/{PIPELINE_LOCK}|\.dvcignore|"
    + "|".join(map(re.escape, (PARAMS, PIPELINE, PIPELINE_LOCK, FINGERPRINT)))
)
"""The small files that hold results, and tell what they were made from."""


def read_revision(root: Path, rev: str) -> Revision:
    commit = _resolve(root, rev)
    files = _records(root, commit)

    def read(path: PurePath) -> bytes | None:
        return files.get(path.as_posix())

    stored = (Path(name) for name in files if name.startswith(METRICS))
    variants = selected_variants(read) or stored_variants(stored)
    results = parse_results(read, variants, f" at {rev}")
    if not results:
        raise InputError(
            f"The revision '{rev}' has no metrics. Name one at which {METRICS}/ was committed "
            "after `dvc repro`, and run this in the project's folder."
        )
    subject = _text(root, "log", "-1", "--format=%s", commit)
    found = {(result.model, result.variant) for result in results}
    missing = [variant for variant in variants if variant not in found]
    results = _traced(files, results)
    return Revision(rev, commit, subject, results, _settings(read, results), missing)


def read_workspace(root: Path, left_out: Sequence[LeftOut] = ()) -> Revision:
    """The results that the workspace has, which may be none."""
    pipeline = Pipeline(root)
    found, missing = available_results(root, left_out=left_out)
    results = pipeline.trace(found)
    return Revision(WORKSPACE, "", "", results, _settings(reader(root), results), missing)


def _settings(read: ReadFile, results: Sequence[Result]) -> dict[str, object]:
    settings = {}
    for model, own in by_model(results).items():
        with suppress(ValueError, AttributeError):
            resolved = json.loads(read(Layout(Path(), model).resolved) or b"{}")
            owners = {result.variant: result.name for result in own}
            for key, value in dotted(resolved).items():
                top, _, below = key.partition(".")
                if top in TOP_KEYS:
                    settings[f"{model}:{key}"] = value
                elif top in owners and not below.startswith("search."):
                    settings[f"{owners[top]}:{below}"] = value
    return settings


def experiments(root: Path) -> dict[str, str]:
    """The commit of each DVC experiment that starts from HEAD, by its name, oldest first."""
    head = _resolve(root, "HEAD")
    options = "--sort=committerdate", "--format=%(refname:lstrip=4) %(objectname)"
    listing = _text(root, "for-each-ref", *options, f"refs/exps/{head[:2]}/{head[2:]}/")
    return dict(line.split() for line in listing.splitlines())


def _records(root: Path, commit: str) -> dict[str, bytes]:
    listing = git_answer(root, "ls-tree", "-rz", commit) or ""
    blobs = {
        name: digest
        for digest, name in re.findall(r"100\d+ blob (\w+)\t([^\0]+)", listing)
        if _RECORDS.fullmatch(name) and ".." not in name.split("/")
    }
    return dict(zip(blobs, git_blobs(root, list(blobs.values())), strict=True))


def _traced(files: Mapping[str, bytes], results: list[Result]) -> list[Result]:
    """Marks those that were stale when they were committed."""
    # An old revision's settings may no longer compose, which is no reason to refuse its metrics.
    with tempfile.TemporaryDirectory() as folder, suppress(InputError):
        for name, content in files.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return Pipeline(Path(folder), pointers_only=True).trace(results)
    return results


def _resolve(root: Path, rev: str) -> str:
    if git_answer(root, "rev-parse", "--git-dir") is None:
        raise InputError(
            f"{root.resolve()} is not in a git repository, so it has no revision '{rev}'. "
            "Run this in a project's folder."
        )
    if commit := _text(root, "rev-parse", "-q", "--verify", "--end-of-options", rev + "^{commit}"):
        return commit
    # DVC keeps an experiment at refs/exps/<its parent commit, split after two digits>/<name>.
    listing = _text(root, "for-each-ref", "--format=%(objectname)/%(refname)", "refs/exps/")
    refs = [ref for line in listing.splitlines() if len(ref := line.split("/", 5)) == 6]
    named = {ref[3] + ref[4]: ref[0] for ref in refs if ref[5] == rev}
    if len(named) == 1:
        return next(iter(named.values()))
    if (head := _text(root, "rev-parse", "HEAD")) in named:
        return named[head]
    if named:
        raise InputError(
            f"Several commits have an experiment named '{rev}'. Give the hash of one: "
            f"{name_list(commit[:10] for commit in named.values())}."
        )
    raise InputError(
        f"'{rev}' is not a commit, branch, tag or experiment of this repository. "
        "See `git log --oneline` and `dvc exp list -A`; a shallow clone may need `git fetch`."
    )


def _text(root: Path, *words: str) -> str:
    """An answer that is safe to print, although a commit's subject need not be UTF-8."""
    return (git_answer(root, *words) or "").encode(errors="replace").decode().strip()
