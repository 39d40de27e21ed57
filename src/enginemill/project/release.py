"""What a project knows of an engine that is to be packaged: its commit, and whether it is stale."""

from enginemill.core.errors import InputError
from enginemill.core.layout import Layout
from enginemill.project.repository import git_answer, git_root
from enginemill.project.staleness import Pipeline
from enginemill.report.results import reader, selected_variants


def refuse_stale(engine: Layout) -> None:
    """A verdict on an older model or budget is no verdict on what the project now asks for."""
    pipeline, name = Pipeline(engine.root), f"{engine.name} {engine.variant}"
    if not pipeline.exists:
        return
    if (engine.name, engine.variant) not in selected_variants(reader(engine.root)):
        raise InputError(
            f"params.yaml no longer selects {name}, so its verdict may be out of date. "
            "Select it again, and run `dvc repro`."
        )
    if reason := pipeline.why_stale(engine.name, engine.variant):
        raise InputError(f"{name} is {reason}. Run `dvc repro` before you package it.")
    # The metrics hold a hash of every other file that a package is made from.
    if path := pipeline.replaced_reference(engine.name):
        raise InputError(f"{path} is not what dvc.lock records. Run `dvc pull` or `dvc checkout`.")


def commit_of(engine: Layout) -> tuple[str | None, bool]:
    """The commit that is checked out, if any, and whether it lacks the engine's metrics."""
    root = engine.root
    commit = (
        git_answer(root, "rev-parse", "--verify", "--quiet", "HEAD") if git_root(root) else None
    )
    if commit is None:
        return None, False
    paths = [each.relative_to(root).as_posix() for each in (engine.accuracy, engine.benchmark)]
    return commit, any(
        git_answer(root, "rev-parse", "--verify", "--quiet", f"HEAD:./{path}")
        != git_answer(root, "hash-object", "--", path)
        for path in paths
    )
