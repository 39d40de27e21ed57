"""A project on which two branches have each run the pipeline."""

import contextlib
import shutil

from dvc.repo import Repo

from enginemill.cli.main import main
from enginemill.core.layout import Layout
from enginemill.project import configure, report
from enginemill.stages.resolved import read_resolved
from enginemill.stages.runner import run_stage
from enginemill.stages.table import Scope, stages_of
from tests.project.old_project import edit
from tests.project.projects import commit, run, write_arrays, write_model, write_params

FOLDER = "ml/my engines"
"""The project's place in its repository."""


def start(top):
    """As a user starts one, in a subfolder, with a workflow and a remote."""
    downloads, root = top.parent / "downloads", top / FOLDER
    model = write_model(downloads / "tiny.onnx")
    samples = write_arrays(downloads / "samples.npz", seed=1)
    top.mkdir()
    (top / "notes.txt").write_text("first\n")
    run(top, "git", "init", "--quiet", "--initial-branch=main")
    commit(top, "Before enginemill")
    data = ["--calibration-data", samples, "--eval-data", write_arrays(downloads / "test.npz", 2)]
    assert main(list(map(str, ["init", root, model, *data, "--github-actions"]))) == 0
    write_params(root)
    with (root / ".dvc/config").open("a") as config:
        config.write(f"    remote = store\n['remote \"store\"']\n    url = {top.parent}/store\n")
    return root


def retrain(root):
    write_model(root / "data/tiny/tiny.onnx", seed=5)


def recalibrate(root):
    edit(root / "conf/calibration/default.yaml", "method: ", "method: percentile  # not ")


def build(root, only=None):
    """What `dvc repro` does, in this process, since a process for each stage takes far longer."""
    with contextlib.chdir(root):
        configure.run(root)
        for scope, variant in (Scope.MODEL, ""), (Scope.VARIANT, "int8"):
            layout = Layout(root.relative_to(root), "tiny", variant)
            for stage in stages_of(scope):
                if only in (None, stage.name):
                    run_stage(stage, layout, read_resolved(layout.resolved, variant))
        report.run(root)
        with Repo() as repo:
            repo.commit(None, force=True)


def publish(root, message):
    commit(root, message)
    with contextlib.chdir(root), Repo() as repo:
        repo.push()


def switch(root, *words):
    run(root, "git", "checkout", "--quiet", *words)
    with contextlib.chdir(root), Repo() as repo:
        repo.checkout(force=True)


def copy_of(root, top):
    return shutil.copytree(root.parents[1], top, symlinks=True) / FOLDER
