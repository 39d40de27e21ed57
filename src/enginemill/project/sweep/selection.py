"""What a job runs, and what its experiment's params.yaml selects.

`dvc exp apply` fails on an output that is not in DVC's cache. So an experiment selects other
models and variants only where they have been built, and runs any of its own stages that has not.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import yaml

from enginemill.core.errors import InputError
from enginemill.core.layout import PIPELINE_LOCK, Layout
from enginemill.project.params import Params
from enginemill.project.sweep.dvc_command import cached_file
from enginemill.stages.table import STAGES, Scope, Stage

REPORT = STAGES["report"]


@dataclass(frozen=True)
class Selection:
    models: list[str]
    variants: list[str]
    """Precisions, and entries of `variants`."""
    stages: list[Stage]
    """The job's targets, in the table's order."""


def cached_outputs(root: Path, cache: Path) -> set[Path]:
    """The outputs in dvc.lock that are in DVC's cache, whether or not they are up to date."""

    def is_cached(md5: str) -> bool:
        path = cached_file(cache, md5)
        members = json.loads(path.read_bytes()) if path.suffix and path.is_file() else []
        return path.is_file() and all(is_cached(member["md5"]) for member in members)

    lock = root / PIPELINE_LOCK
    try:
        stages = (yaml.safe_load(lock.read_bytes()) or {}).get("stages") if lock.exists() else None
        outs = [out for stage in (stages or {}).values() for out in stage.get("outs", [])]
        return {Path(out["path"]) for out in outs if is_cached(out.get("md5", ""))}
    except (yaml.YAMLError, AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"{lock} is damaged, or holds an unresolved merge. Run `enginemill merge`."
        ) from error


def select(params: Params, cached: Collection[Path], model: str, variant: str) -> Selection:
    def unbuilt(model: str, variant: str) -> list[Stage]:
        layout = Layout(Path(), model, variant)
        return [
            stage
            for stage in STAGES.values()
            if any(not out.in_git and layout.filled(out.path) not in cached for out in stage.writes)
        ]

    missing = unbuilt(model, variant)
    if REPORT in missing:
        # It reads all that params.yaml selects, and would have the job build that.
        stages = [stage for stage in STAGES.values() if stage.scope is not Scope.PROJECT]
        return Selection([model], [variant], [*stages, REPORT])
    variants = [
        name
        for name in dict.fromkeys([*(each.name for each in params.variants), variant])
        if name == variant or not unbuilt(model, name)
    ]
    models = [
        name
        for name in dict.fromkeys([*params.models, model])
        if name == model or not any(unbuilt(name, each) for each in variants)
    ]
    stages = [
        stage
        for stage in STAGES.values()
        if stage in missing or any(out.metrics for out in stage.writes)
    ]
    return Selection(models, variants, stages)
