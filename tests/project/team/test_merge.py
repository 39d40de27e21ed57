"""Merging two branches that have each run the pipeline, with real git."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest
import yaml
from dvc.repo import Repo

from enginemill.cli.main import main
from enginemill.core.storage import folder_hashes
from enginemill.project import configure
from enginemill.project.merging.conflicts import unmerged
from tests.project.old_project import edit, old_project
from tests.project.projects import (
    commit,
    repro,
    reproducible_hashes,
    run,
    write_arrays,
    write_model,
)
from tests.project.team.branches import FOLDER, build, recalibrate, retrain, start, switch

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

ENGINE = "artifacts/tiny/int8/engine"
ACCURACY = Path("metrics/tiny/int8/accuracy.json")
WEIGHTS, POINTER = Path("data/tiny/tiny.onnx"), Path("data/tiny.dvc")


def refused(capsys, *words):
    capsys.readouterr()
    assert main(list(words)) == 2
    return capsys.readouterr().err


def at(root, commit, name):
    return run(root, "git", "show", f"{commit}:./{name}")


def stages(text):
    return yaml.safe_load(text)["stages"]


def assert_nothing_passes(root, capsys, said):
    assert said in refused(capsys, "check")
    assert refused(capsys, "package", ENGINE, "--format", "triton", "--out", "package")
    assert not Path("package").exists()
    main(["report"])
    assert "Passed" not in capsys.readouterr().out


def assert_merged_by_whole_entries(root, tmp_path):
    assert not unmerged(root)
    assert WEIGHTS.read_bytes() == write_model(tmp_path / "new.onnx", seed=5).read_bytes()
    assert POINTER.read_text() == at(root, "retrain@{0}", POINTER)
    sides = [stages(at(root, branch, "dvc.lock")) for branch in ("retrain", "recalibrate")]
    merged = stages(Path("dvc.lock").read_text())
    assert merged.keys() == sides[0].keys()
    assert all(entry in [side[name] for side in sides] for name, entry in merged.items())
    assert merged["export@tiny"] == sides[0]["export@tiny"]


def forget_attributes(root):
    """As in a project that release 0.1.0 made."""
    for branch in ("retrain", "recalibrate"):
        run(root, "git", "checkout", "--quiet", branch)
        Path(".gitattributes").unlink()
        run(root, "git", "commit", "--quiet", "--all", "--amend", "--no-edit")


def test_a_merge_ends_as_a_fresh_project_with_both_changes(root, tmp_path, capsys):
    run(root, "git", "merge", "retrain", status=1)
    assert_nothing_passes(root, capsys, "Run `enginemill merge`")
    assert "Run `enginemill merge`" in run(root, "dvc", "repro", status=None)
    assert main(["merge"]) == 0
    assert_nothing_passes(root, capsys, "out of date since calibrate@tiny-int8")
    assert "export@tiny" not in repro(root)
    assert main(["check"]) == 0
    commit(root, "Merge")
    assert POINTER.read_text() == at(root, "retrain", POINTER)

    fresh = start(tmp_path / "fresh")
    retrain(fresh)
    recalibrate(fresh)
    build(fresh)
    assert reproducible_hashes(root) == reproducible_hashes(fresh)
    assert ACCURACY.read_text() == (fresh / ACCURACY).read_text()
    assert all(ACCURACY.read_text() != at(root, side, ACCURACY) for side in ("HEAD^", "HEAD^2"))


@pytest.mark.parametrize(
    ("here", "words", "attributes"),
    [
        ("retrain", "merge recalibrate", True),
        ("recalibrate", "rebase retrain", True),
        ("retrain", "rebase recalibrate", False),
        ("recalibrate", "cherry-pick retrain", True),
        ("recalibrate", "merge --squash retrain", False),
    ],
)
def test_every_way_of_joining_the_branches(root, tmp_path, capsys, here, words, attributes):
    if not attributes:
        forget_attributes(root)
    switch(root, here)
    run(root, "git", *words.split(), status=1)
    assert ("<<<<<<<" in Path("dvc.lock").read_text()) != attributes
    assert "Run `enginemill merge`" in refused(capsys, "repro")
    assert main(["merge"]) == 0
    assert_merged_by_whole_entries(root, tmp_path)
    assert "out of date since calibrate@tiny-int8" in refused(capsys, "check")


def test_a_fresh_clone_is_told_to_pull_and_can_merge(shared, tmp_path, monkeypatch, capsys):
    run(tmp_path, "git", "clone", "--quiet", shared.parents[1], "clone")
    monkeypatch.chdir(root := tmp_path / "clone" / FOLDER)
    assert "dvc pull" in Path("README.md").read_text()
    assert "lacks data/tiny, which DVC stores outside git. Run `dvc pull`" in refused(
        capsys, "repro"
    )
    assert "Run `dvc pull`" in run(root, "dvc", "repro", status=None)
    run(root, "git", "checkout", "--quiet", "--", ".")
    run(root, "git", "branch", "retrain", "origin/retrain")
    run(root, "git", "merge", "retrain", status=1)
    Path(".dvc/config.local").write_text(f"['remote \"store\"']\n    url = {tmp_path}/empty\n")
    assert "`dvc push`" in refused(capsys, "merge")
    Path(".dvc/config.local").unlink()
    assert main(["merge"]) == 0
    assert_merged_by_whole_entries(root, tmp_path)


@pytest.mark.parametrize("side", ["ours", "theirs"])
def test_a_lock_that_git_merged_by_lines_is_not_believed(root, tmp_path, capsys, side):
    forget_attributes(root)
    run(root, "git", "merge", "--quiet", "--no-edit", "-X", side, "retrain")
    switch(root, "--detach")
    run(root, "git", "branch", "--force", "recalibrate", "HEAD^")
    assert_nothing_passes(root, capsys, "line by line")
    assert "Run `enginemill merge`" in refused(capsys, "stage", "configure")
    assert main(["merge"]) == 0
    assert "out of date since calibrate@tiny-int8" in refused(capsys, "check")


def test_markers_that_were_added_to_git_are_still_resolved(root, tmp_path, capsys):
    forget_attributes(root)
    run(root, "git", "merge", "retrain", status=1)
    run(root, "git", "add", "--all")
    assert "`enginemill merge`" in refused(capsys, "check")
    assert main(["merge"]) == 0
    assert_merged_by_whole_entries(root, tmp_path)
    assert not run(root, "git", "grep", "--cached", "<<<<<<<", status=1)


def test_results_that_still_hold_need_no_build(root, capsys):
    """As those of a variant must, where this machine lacks its backend."""
    switch(root, "-b", "timed-again", "main")
    build(root, only="benchmark")
    commit(root, "Time it again")
    run(root, "git", "merge", "retrain", status=1)
    assert main(["merge"]) == 0
    assert main(["check"]) == 0
    for name in (ACCURACY, ACCURACY.with_name("benchmark.json")):
        assert name.read_text() == at(root, "retrain", name)
    with Repo() as repo:
        assert not repo.status(["build@tiny-int8", "compare@tiny-int8", "benchmark@tiny-int8"])


def test_the_users_own_conflicts_are_named_and_left(root, capsys):
    notes = root.parents[1] / "notes.txt"
    for branch in ("retrain", "recalibrate"):
        run(root, "git", "checkout", "--quiet", branch)
        for path in (notes, Path("params.yaml"), POINTER):
            path.write_text(f"# {branch}\n{path.read_text()}")
        commit(root, "Edit")
    run(root, "git", "merge", "retrain", status=1)
    before = folder_hashes(root), unmerged(root)
    for words in (["merge"], ["check"], ["stage", "configure"]):
        said = refused(capsys, *words)
        assert "'data/tiny.dvc', 'params.yaml', which only you can resolve" in said
        assert "'../../notes.txt'" in said
    assert (folder_hashes(root), unmerged(root)) == before

    run(root, "git", "checkout", "--theirs", "params.yaml", POINTER)
    run(root, "git", "add", "params.yaml", POINTER)
    assert "Still in conflict, for you to resolve: '../../notes.txt'" in refused(capsys, "merge")
    assert list(unmerged(root)) == ["../../notes.txt"]
    assert "# retrain" in notes.read_text()


def test_the_users_own_stages_keep_their_entries(root, capsys):
    def entry(name, md5):
        outs = f"    outs:\n    - path: {name}.bin\n      hash: md5\n      md5: {md5 * 32}\n"
        return f"  {name}:\n    cmd: make {name}\n{outs}"

    for branch, md5 in ("retrain", "a"), ("recalibrate", "b"):
        run(root, "git", "checkout", "--quiet", branch)
        with Path("dvc.lock").open("a") as lock:
            lock.write(entry("train", md5) + entry(branch, md5))
        commit(root, "Train")
    run(root, "git", "merge", "retrain", status=1)
    for _ in range(2):
        assert "Both branches ran 'train'" in refused(capsys, "merge")
        assert list(unmerged(root)) == ["dvc.lock"]
    head, _, rest = Path("dvc.lock").read_text().partition("<<<<<<< ")
    assert f"{entry('train', 'b')}=======\n{entry('train', 'a')}>>>>>>> theirs\n" in rest
    Path("dvc.lock").write_text(head + entry("train", "a") + rest.partition("theirs\n")[2])
    assert main(["merge"]) == 0
    merged = stages(at(root, "", "dvc.lock"))
    found = [merged[name]["outs"][0]["md5"][0] for name in ("train", "retrain", "recalibrate")]
    assert found == ["a", "a", "b"]


def test_unsaved_data_is_not_overwritten(root, capsys):
    run(root, "git", "merge", "retrain", status=1)
    mine = write_model(WEIGHTS, seed=9).read_bytes()
    assert "unsaved files" in refused(capsys, "merge")
    assert WEIGHTS.read_bytes() == mine


@pytest.mark.parametrize("since", ["nothing", "new samples", "a copy"])
def test_old_weights_are_not_recorded_over_a_pointer_that_git_moved(root, capsys, since):
    configure.run(root)
    run(root, "git", "checkout", "--quiet", "--force", "retrain")
    if since == "new samples":
        write_arrays(Path("data/tiny/samples.npz"), seed=7)
    if since == "a copy":
        os.chdir(shutil.copytree(root.parents[1], root.parents[2] / "copy") / FOLDER)
    assert "still has the older files" in refused(capsys, "stage", "configure")
    with Repo() as repo:
        repo.checkout(force=True)
    assert main(["stage", "configure"]) == 0


def test_a_pointer_that_dvc_overwrote_before_configure_ran(root, capsys):
    """It may, when `dvc repro` is given a stage's name."""
    run(root, "git", "merge", "--quiet", "--no-edit", "-X", "ours", "retrain")
    with Repo() as repo:
        repo.reproduce(str(POINTER))
    assert "`git checkout -- data/tiny.dvc && dvc checkout`" in refused(
        capsys, "stage", "configure"
    )
    assert_nothing_passes(root, capsys, "older files over git's data/tiny.dvc")
    run(root, "git", "add", POINTER)
    assert main(["stage", "configure"]) == 0


def test_an_experiment_takes_weights_that_are_not_committed(root):
    mine = write_model(WEIGHTS, seed=9).read_bytes()
    with Repo() as repo:
        repo.reproduce(str(POINTER))
    run(root, "dvc", "exp", "run", "configure")
    assert main(["stage", "configure"]) == 0
    assert WEIGHTS.read_bytes() == mine


def test_another_models_reference_outputs_are_not_packaged(root, tmp_path, capsys):
    reference = Path("artifacts/tiny/reference")
    older = shutil.copytree(reference, tmp_path / "older")
    switch(root, "retrain")
    shutil.rmtree(reference)
    shutil.copytree(older, reference)
    words = ("package", ENGINE, "--format", "wheel", "--real-samples", "--out", "package")
    assert f"{reference} is not what dvc.lock records" in refused(capsys, *words)


@pytest.mark.parametrize("how", ["written", "moved", "put back"])
def test_weights_that_the_user_replaced_are_taken(root, tmp_path, how):
    older = write_model(tmp_path / "trained-earlier.onnx", seed=9)
    os.utime(older, (0, 0))
    switch(root, "retrain")
    if how == "moved":
        older.replace(WEIGHTS)
    else:
        write_model(WEIGHTS, seed=0 if how == "put back" else 9)
    assert main(["stage", "configure"]) == 0
    with Repo() as repo:
        repo.reproduce(str(POINTER))
    assert main(["stage", "configure"]) == 0


def test_a_project_of_the_first_release(tmp_path, capsys):
    root = old_project(tmp_path)
    first = run(root, "git", "rev-parse", "HEAD").strip()
    with contextlib.chdir(root):
        for branch in ("theirs", "ours"):
            run(root, "git", "checkout", "--quiet", "-b", branch, first)
            edit(ACCURACY.with_name("benchmark.json"), '"device": "', f'"device": "{branch} ')
            with Repo() as repo:
                repo.commit("benchmark@tiny-int8", force=True)
            commit(root, "Time it again")
        run(root, "git", "merge", "theirs", status=1)
        assert "Run `enginemill merge`" in refused(capsys, "check")
        assert main(["doctor"]) == 2
        assert "enginemill merge" in capsys.readouterr().out
        assert main(["merge"]) == 0
        assert main(["check"]) == 0
        assert run(root, "git", "diff", "HEAD", "--", "dvc.lock") == ""
