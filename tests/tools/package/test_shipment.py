"""What every format shares: the gate on the verdict, and the record of an engine's origin."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.project.old_project import edit, old_project
from tests.project.projects import commit, run, write_model
from tests.tools.package.triton_engines import DENSE, build, package

STORED = Path(__file__).parents[2] / "stored/format-1"


def provenance(repository, number=1):
    return json.loads((repository / f"tiny/{number}/provenance.json").read_text())


def metrics(engine):
    return engine.parents[3] / "metrics/tiny" / engine.parent.name


def refusal(engine, folder, *words, status=2):
    said = package(engine, folder / "refused", *words, status=status)
    assert not (folder / "refused").exists()
    return said


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Two engines. `verify` times them because of the latency limit."""
    limit = "budget.fp32.latency_p50_ms=1e6"
    return [build(tmp_path_factory.mktemp("built"), DENSE, limit, seed=seed) for seed in (0, 1)]


@pytest.fixture
def engine(built, tmp_path):
    """A copy that a test may damage."""
    return shutil.copytree(built[0].parents[3], tmp_path / "out") / "artifacts/tiny/fp32/engine"


def test_a_package_says_where_it_came_from(engine, tmp_path):
    said = package(engine, tmp_path / "repository")
    found = provenance(tmp_path / "repository")
    measured = json.loads((metrics(engine) / "accuracy.json").read_text())
    facts = {fact["name"]: fact["value"] for fact in measured["provenance"]}
    assert (found["model"], found["variant"], found["verdict"]) == ("tiny", "fp32", "passed")
    assert found["source_sha256"] == facts["source model sha256"]
    assert found["engine_sha256"] == facts["engine sha256"]
    assert found["enginemill"] == version("enginemill")
    assert found["accuracy"]["outputs"] == measured["outputs"]
    assert found["benchmark"]["latency_ms"]["p50"] > 0
    assert (found["commit"], found["uncommitted"]) == (None, False)
    assert found["source_sha256"] in said


@pytest.mark.parametrize(
    ("limit", "problem"), [("sqnr_db=150", "SQNR"), ("latency_p50_ms=1e-6", "median latency")]
)
def test_a_missed_budget_is_packaged_only_on_request_and_marked(tmp_path, limit, problem):
    engine = build(tmp_path, DENSE, f"budget.fp16.{limit}", precision="fp16", status=1)
    said = refusal(engine, tmp_path, status=1)
    assert problem in said
    assert "--allow-missed" in said

    assert "Failed" in package(engine, tmp_path / "repository", "--allow-missed")
    found = provenance(tmp_path / "repository")
    assert (found["verdict"], found["accuracy"]["passed"]) == ("missed", False)
    assert any("missed its budget" in line and problem in line for line in found["summary"])


def test_a_latency_limit_without_its_timing_is_no_pass(engine, tmp_path):
    (metrics(engine) / "benchmark.json").unlink()
    assert "latency limit is unchecked" in refusal(engine, tmp_path, status=1)


@pytest.mark.parametrize("name", ["accuracy.json", "benchmark.json"])
def test_the_metrics_of_another_engine_are_refused(engine, built, tmp_path, name):
    shutil.copyfile(metrics(built[1]) / name, metrics(engine) / name)
    assert f"{name} was measured on another engine" in refusal(engine, tmp_path, "--allow-missed")


def test_an_engine_without_its_metrics_is_refused(engine, tmp_path):
    copy = shutil.copytree(engine, tmp_path / "a/b/c/d/engine")
    assert "is apart from its metrics" in refusal(copy, tmp_path, "--allow-missed")
    (metrics(engine) / "accuracy.json").unlink()
    assert "has no verdict" in refusal(engine, tmp_path, "--allow-missed")


def test_a_damaged_engine_is_refused(engine, tmp_path):
    graph = engine / "graph.onnx"
    graph.write_bytes(graph.read_bytes()[:-1])
    assert "graph.onnx was truncated or altered" in refusal(engine, tmp_path, "--allow-missed")


def test_the_engine_may_be_named_by_a_link_or_from_inside(engine, tmp_path, monkeypatch):
    (tmp_path / "latest").symlink_to(engine)
    package(tmp_path / "latest", tmp_path / "repository")
    monkeypatch.chdir(engine)
    package(".", tmp_path / "repository")
    assert provenance(tmp_path / "repository", 1) == provenance(tmp_path / "repository", 2)


def test_an_option_of_the_other_format_is_not_ignored(engine, tmp_path):
    said = refusal(engine, tmp_path, "--format=wheel", "--replace-config")
    assert "--replace-config is only for --format triton" in said


def test_a_folder_of_the_first_release(tmp_path):
    engine = shutil.copytree(STORED, tmp_path / "out") / "artifacts/tiny/int8/engine"
    said = package(engine, tmp_path / "repository")
    found = provenance(tmp_path / "repository")
    assert (found["verdict"], found["source_sha256"], found["benchmark"]) == ("passed", None, None)
    assert "batches of up to 32" in said


@pytest.fixture
def project(tmp_path):
    """A committed project that the first release built."""
    return old_project(tmp_path / "project")


def test_the_commit_is_recorded_and_whether_it_holds_the_metrics(project, tmp_path):
    engine, repository = project / "artifacts/tiny/int8/engine", tmp_path / "repository"
    assert "not committed" not in package(engine, repository)
    head = run(project, "git", "rev-parse", "HEAD").strip()
    found = provenance(repository)
    assert (found["verdict"], found["commit"], found["uncommitted"]) == ("passed", head, False)

    run(project, "git", "rm", "--quiet", "--cached", "metrics/tiny/int8/accuracy.json")
    run(project, "git", "commit", "--quiet", "-m", "Leave the metrics out")
    assert "metrics are not committed" in package(engine, repository)
    assert provenance(repository, 2)["uncommitted"] is True
    commit(project, "Add the metrics")
    package(engine, repository)
    assert provenance(repository, 3)["uncommitted"] is False
    assert provenance(repository, 3)["commit"] != head


@pytest.mark.parametrize("change", ["model", "budget", "selection"])
def test_a_stale_project_is_refused(project, tmp_path, change):
    if change == "model":
        write_model(next(project.glob("data/tiny/*.onnx")), seed=5)
    elif change == "budget":
        edit(project / "conf/budget/default.yaml", "\nint8: {}", "\nint8: {sqnr_db: 90}")
    else:
        edit(project / "params.yaml", ", int8]", "]")
    said = refusal(project / "artifacts/tiny/int8/engine", tmp_path, "--allow-missed")
    assert ("no longer selects" if change == "selection" else "out of date since") in said
    assert "dvc repro" in said
