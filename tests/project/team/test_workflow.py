"""The pull-request workflow: linted, and its commands run as GitHub would run them."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from enginemill.cli.main import main
from enginemill.core.storage import folder_hashes
from enginemill.core.telemetry import ALL_OFF
from tests.project.projects import commit, environment, run, write_params
from tests.project.team.branches import FOLDER, switch

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

WORKFLOW = ".github/workflows/enginemill-ml-my%20engines.yml"


def pull_request(root, tmp_path, base, head):
    """Each step's exit status, and the job's summary. Installing is left to test_installed.py."""
    run(root, "git", "checkout", "--quiet", "-b", "pull", base)
    run(root, "git", "merge", "--quiet", "--no-ff", "--no-edit", head)
    workflow = yaml.safe_load((root.parents[1] / WORKFLOW).read_text())
    job, summary = workflow["jobs"]["check"], tmp_path / "summary.md"
    depth = job["steps"][0]["with"]["fetch-depth"]
    run(tmp_path, "git", "clone", "--quiet", f"--depth={depth}", root.parents[1].as_uri(), "runner")
    statuses = {}
    for step in (step for step in job["steps"] if step.get("name") not in (None, "Install")):
        if any(statuses.values()) and "!cancelled()" not in step.get("if", ""):
            continue
        outcome = "failure" if statuses.get("Build") else "success"
        expressions = {"${{ steps.build.outcome }}": outcome}
        own = {name: expressions[value] for name, value in step.get("env", {}).items()}
        # These timings are of a few runs on a busy machine.
        variables = workflow["env"] | own | {"MAX_SLOWDOWN": "inf"}
        statuses[step["name"]] = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=tmp_path / "runner" / job["defaults"]["run"]["working-directory"],
            env=environment(**variables, GITHUB_STEP_SUMMARY=str(summary)),
        ).returncode
    return statuses, summary.read_text()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_it(shared):
    assert not run(shared.parents[1], "actionlint", WORKFLOW)


def test_it_may_only_read_and_no_expression_reaches_a_shell(shared):
    workflow = yaml.safe_load((shared.parents[1] / WORKFLOW).read_text())
    commands = [step["run"] for step in workflow["jobs"]["check"]["steps"] if "run" in step]
    assert workflow["permissions"] == {"contents": "read"}
    assert workflow["env"].items() >= ALL_OFF.items()
    assert "${{" not in "".join(commands)
    assert (shared / commands[0].removeprefix("python -m pip install -r ")).is_file()


def test_a_pull_request_that_passes(root, tmp_path):
    switch(root, "-b", "looser", "main")
    write_params(root, tiny={"budget": {"int8": {"cosine": 0.9}}})
    commit(root, "Loosen the budget, and leave the build to CI")
    statuses, summary = pull_request(root, tmp_path, "main", "looser")
    assert statuses == {"Pull": 0, "Build": 0, "Check": 0}
    base = run(root, "git", "rev-parse", "--short", "main").strip()
    assert summary.startswith("## Passed")
    assert f"no regressions since {base}" in summary
    assert "| tiny | int8 | met |" in summary


def test_a_missed_budget_fails_the_job_and_still_has_its_table(root, tmp_path):
    """Its base is from before the project, and so has no metrics."""
    write_params(root, tiny={"budget": {"int8": {"sqnr_db": 90}}})
    commit(root, "Ask for too much")
    statuses, summary = pull_request(root, tmp_path, "main^", "recalibrate")
    assert statuses == {"Pull": 0, "Build": 255, "Check": 1}
    assert "The base has no metrics" in summary
    assert "## Failed" in summary
    assert "| tiny | int8 | MISSED |" in summary


def test_upgrade_writes_it_and_never_over_the_users(root, capsys):
    path = root.parents[1] / WORKFLOW
    written = path.read_text()
    assert f'working-directory: "{FOLDER}"' in written
    path.unlink()
    assert main(["upgrade"]) == 0
    assert not path.exists()
    for _ in range(2):
        assert main(["upgrade", "--github-actions"]) == 0
        assert path.read_text() == written

    path.write_text("mine")
    Path(".gitattributes").unlink()
    before = folder_hashes(root.parents[1])
    assert main(["upgrade", "--github-actions"]) == 2
    assert "exists, so nothing was changed" in capsys.readouterr().err
    assert folder_hashes(root.parents[1]) == before
