"""A whole sweep: check every job, launch them through Hydra, and gather what they made."""

import logging
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout
from hydra.core.override_parser.types import Quote, QuotedString

from enginemill.core.errors import InputError
from enginemill.core.layout import PARAMS, Layout
from enginemill.core.records import read_record
from enginemill.project.configure import ready_params
from enginemill.project.params import Params
from enginemill.project.repository import git_answer, repository_roots
from enginemill.project.sweep.checkouts import Snapshot, head_commit, workspace_tree
from enginemill.project.sweep.dvc_command import cache_folder
from enginemill.project.sweep.folder import TABLE, sweep_folder
from enginemill.project.sweep.job import DEVICES, JobRunner, Outcome
from enginemill.project.sweep.multirun import PRIMARY, Multirun, multirun, project_hydra
from enginemill.project.sweep.plan import Plan
from enginemill.project.sweep.selection import cached_outputs, select
from enginemill.report.sweep import Job, sweep_table, write_csv

_AWAITED = "awaited"
"""Marks a scratch folder that jobs still in a queue will need. The next sweep removes it."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sweep:
    jobs: list[Job]
    table: Path
    """A CSV file in Hydra's folder for this sweep."""
    left_out: list[str]
    """A sentence for each variant that params.yaml selects, and whose backend was missing."""


def run_sweep(root: Path, overrides: Sequence[str]) -> Sweep:
    params = ready_params(root)
    with multirun(root, overrides) as asked:
        folder = asked.folder
    _check_machine(asked)
    top, home = repository_roots(root)
    baseline, cache = head_commit(top), cache_folder(root)
    cached = cached_outputs(root, cache)
    planned = []
    for plan in asked.plans:
        allowed = replace(params, models=[plan.model]) if plan.binds_variant else params
        planned.append((plan, select(allowed, cached, plan.model, plan.variant)))
    store = home / ".dvc" / "tmp" / "sweeps"
    with (
        sweep_folder(folder),
        _scratch_folder(store) as scratch,
        project_hydra(root, params, scratch) as hydra,
    ):
        tree = workspace_tree(root, top, home, scratch / "index")
        snapshot = Snapshot(root, top, home, cache, baseline, tree)
        runner = JobRunner(planned, snapshot, scratch, asked.parallel)
        # Hydra's default for the folder holds the time, which has moved on.
        pinned = f"hydra.sweep.dir={QuotedString(str(folder), Quote.single).with_quotes()}"
        try:
            hydra.multirun(PRIMARY, runner, [*asked.overrides, pinned])
        except Exception as error:
            if type(error).__module__.partition(".")[0] not in ("submitit", "joblib"):
                raise
            _log.warning("The launcher failed: %s", error)
            (scratch / _AWAITED).touch()
        jobs, left_out = [], []
        for number, plan in enumerate(asked.plans):
            outcome = _outcome(runner.outcome_path(number), folder)
            if outcome.obstacle and asked.implied:
                left_out.append(f"{plan.model} {plan.variant} was left out. {outcome.obstacle}")
            else:
                jobs.append(_row(plan, outcome))
        if not jobs:
            raise InputError(f"No job could run. {left_out[0]}")
        write_csv(sweep_table(jobs), folder / TABLE)
    if any(job.result for job in jobs):
        _warn_about_applying(runner, params)
    return Sweep(jobs, folder / TABLE, list(dict.fromkeys(left_out)))


def _check_machine(asked: Multirun) -> None:
    if asked.on_slurm and not shutil.which("sbatch"):
        raise InputError(
            "Slurm's sbatch is not on PATH. Sweep from a cluster's login node, or leave "
            "hydra/launcher out to run the jobs here."
        )
    # A cluster's login node need not have what its other nodes have.
    for plan in [] if asked.on_slurm or asked.implied else asked.plans:
        if obstacle := DEVICES.obstacle(plan.settings):
            raise InputError(f"{plan.model} {plan.variant} cannot be built here. {obstacle}")


def _warn_about_applying(runner: JobRunner, params: Params) -> None:
    snapshot, top = runner.snapshot, runner.snapshot.top
    if any(
        model not in selection.models or variant not in selection.variants
        for _, selection in runner.jobs
        for model, variant in params.engines
    ):
        _log.warning(
            "An experiment selects only the models, precisions and variants that are built, so "
            "applying one of these shortens the lists in %s.",
            PARAMS,
        )
    if unknown := [
        str(folder)
        for folder in (snapshot.home / ".dvc", Layout(snapshot.root, "any").own_files.parent)
        if not git_answer(top, "rev-parse", f"HEAD:{folder.relative_to(top).as_posix()}")
    ]:
        _log.warning(
            "Commit the project before `dvc exp apply`. It deletes a folder of which git knows "
            "nothing, ignored files and all, and no commit has anything in %s.",
            " or ".join(unknown),
        )


def _outcome(path: Path, folder: Path) -> Outcome:
    lost = f"The launcher gave no result. See its logs in {folder}, and sweep again."
    return read_record(path, Outcome) if path.exists() else Outcome(error=lost)


def _row(plan: Plan, outcome: Outcome) -> Job:
    named = {"model": plan.model, "precision": plan.settings.precision, "variant": plan.variant}
    columns = {**named, "backend": plan.settings.backend, **plan.swept}
    error = outcome.error or outcome.obstacle
    return Job(outcome.experiment or plan.label, columns, outcome.result, error)


@contextmanager
def _scratch_folder(store: Path) -> Iterator[Path]:
    """On the project's own file system, which a cluster's nodes share."""
    store.mkdir(parents=True, exist_ok=True)
    with FileLock(store / "tidy.lock"):
        for abandoned in store.glob("run-*"):
            _remove_if_idle(abandoned)
        scratch = Path(tempfile.mkdtemp(prefix="run-", dir=store))
        (lock := FileLock(scratch / "sweep.lock")).acquire()
    try:
        yield scratch
    finally:
        with FileLock(store / "tidy.lock"):
            lock.release()
            if not (scratch / _AWAITED).exists():
                _remove_if_idle(scratch)


def _remove_if_idle(scratch: Path) -> None:
    """Jobs on a cluster may outlive the sweep that launched them."""
    with suppress(Timeout):
        for path in scratch.glob("*.lock"):
            with FileLock(path, blocking=False):
                pass
        shutil.rmtree(scratch)
