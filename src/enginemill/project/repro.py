"""`dvc repro` for all that this machine can build."""

import contextlib
import logging
import os
import re
import sysconfig
from collections.abc import Collection
from functools import partial
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.repo import Repo

from enginemill.core.errors import CRASHED, InputError
from enginemill.core.layout import PIPELINE, PIPELINE_LOCK
from enginemill.core.schemes import SCHEMES
from enginemill.project.configure import ready_params, unbuildable
from enginemill.project.dvc_hashes import read_dvc_file
from enginemill.project.dvc_yaml import dvc_name
from enginemill.project.gate import show_verdict
from enginemill.project.own_data import absent_data, pull_advice
from enginemill.project.repository import repository_roots
from enginemill.project.staleness import left_out
from enginemill.stages.table import OPBENCH, Scope, stages_of
from enginemill.stages.worker import Worker

_log = logging.getLogger(__name__)


def reproduce(root: Path) -> int:
    """The exit status of the stage that failed, or 0."""
    root = root.resolve()
    if absent_files := absent_data(root, ready_params(root).models):
        raise InputError(pull_advice(absent_files))
    # DVC's own message for conflict markers gives no remedy.
    read_dvc_file(root / PIPELINE_LOCK)
    # In a process that ends, so that no GPU memory stays taken while the stages run.
    with Worker() as worker:
        absent = worker.call(partial(unbuildable, root), "a look at the backends")
    repository_roots(root)
    skipped = {dvc_name(stage, *engine) for stage in stages_of(Scope.VARIANT) for engine in absent}
    if any(variant in SCHEMES for _, variant in absent):
        skipped.add(OPBENCH.name)
    # Stages must run the enginemill that is running now, even if it is not on PATH.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    try:
        with contextlib.chdir(root), Repo() as repo:
            repo.reproduce(_independent_of(skipped, repo, root))
            if absent:
                names = ", ".join(map(" ".join, absent))
                _log.info("Left as they were, since their backend is not here: %s.", names)
                repo.reproduce(["report"], single_item=True, force=True)
    except DvcException as error:
        # The stage has said why already. DVC gives its status only in words.
        if failed := re.search(r"exited with (\d+)$", str(error.__cause__)):
            return min(int(failed[1]), CRASHED)
        causes = filter(None, (error, error.__cause__))
        raise InputError(f"DVC stopped: {': '.join(map(str, causes))}") from error
    # Not as DVC's `gate`, whose pass would stand on a machine that can build the rest.
    return show_verdict(root, left_out(root)) if absent else 0


def _independent_of(skipped: Collection[str], repo: Repo, root: Path) -> list[str]:
    """The stages of dvc.yaml, the user's too, that need none of the skipped ones."""
    ours = [stage for stage in repo.index.stages if Path(stage.path) == root / PIPELINE]
    blocked = [stage for stage in ours if stage.name in skipped]
    for stage in blocked:
        # An edge leads from a stage to one that it needs.
        blocked += [each for each in repo.index.graph.predecessors(stage) if each not in blocked]
    return [stage.name for stage in ours if stage not in blocked]
