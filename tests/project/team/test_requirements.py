"""What a project records of the packages that it needs."""

import json
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from enginemill.cli.main import main
from enginemill.project.scaffold import requirements
from enginemill.project.scaffold.undo import all_or_nothing
from tests.project.old_project import edit, old_project
from tests.project.projects import run, write_model

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc123", "requested_revision": "main"}}
REPOSITORY = "https://example.com/enginemill.git"


@pytest.fixture
def installed(tmp_path_factory, monkeypatch):
    """Stands in for what an installer records."""
    folder = tmp_path_factory.mktemp("dist-info")
    monkeypatch.setattr(requirements, "distribution", lambda _: PathDistribution(folder))
    return lambda url, **more: (folder / "direct_url.json").write_text(
        json.dumps({"url": url, **more})
    )


def record(root, *needed, repin=False):
    with all_or_nothing() as edits:
        requirements.record_requirements(root, set(needed), edits, repin)
    return requirements.requirements_file(root).read_bytes().decode()


@pytest.mark.parametrize(
    ("url", "more", "expected"),
    [
        ("https://me:secret@example.com/e.git", GIT, "git+https://example.com/e.git@abc123"),
        ("https://secret@example.com/e.git", GIT, "git+https://example.com/e.git@abc123"),
        (
            "ssh://git@example.com/e.git",
            GIT | {"subdirectory": "tools"},
            "git+ssh://git@example.com/e.git@abc123#subdirectory=tools",
        ),
        (
            "https://example.com/e.whl?token=secret",
            {"archive_info": {"hashes": {"sha256": "ff"}}},
            "https://example.com/e.whl#sha256=ff",
        ),
        ("file:///home/my%20code", {"dir_info": {"editable": True}}, "file:///home/my%20code"),
    ],
)
def test_the_source_is_recorded_with_no_secret(tmp_path, installed, caplog, url, more, expected):
    installed(url, **more)
    text = record(tmp_path, "tensorflow", "openvino", "onnxruntime")
    found = Requirement(text.splitlines()[-1])
    assert (found.name, found.url) == ("enginemill", expected)
    assert found.extras == {"tensorflow", "openvino"}
    assert "secret" not in text
    assert ("For teammates and CI" in caplog.text) == url.startswith("file:")


def test_an_unknown_source_never_becomes_a_bare_name(tmp_path, installed):
    assert record(tmp_path).splitlines()[-1].startswith("./enginemill-")
    assert record(tmp_path, "torch").endswith("-any.whl[torch]\n")


@pytest.mark.parametrize(
    ("line", "becomes"),
    [
        (
            "enginemill[slurm] @ https://a/e.whl  # ours",
            "enginemill[slurm,torch] @ https://a/e.whl",
        ),
        (
            "./vendor/enginemill-0.2.0-py3-none-any.whl",
            "./vendor/enginemill-0.2.0-py3-none-any.whl[",
        ),
        ("enginemill [slurm] @ https://a/e.whl", "enginemill[slurm,torch] @ https://a/e.whl"),
        (
            "enginemill @ file:///old; os_name=='posix'",
            f"enginemill[torch] @ git+{REPOSITORY}@abc123; os_name=='posix'",
        ),
        ("enginemill==0.2.0", "enginemill[torch]==0.2.0"),
        (f"git+{REPOSITORY}@v1", f"enginemill[torch] @ git+{REPOSITORY}@abc123"),
        (f"enginemill @ git+{REPOSITORY}@old", f"enginemill[torch] @ git+{REPOSITORY}@abc123"),
        ("enginemill @ file:///old", f"enginemill[torch] @ git+{REPOSITORY}@abc123"),
    ],
)
def test_the_users_lines_stay(tmp_path, installed, line, becomes):
    installed(REPOSITORY, **GIT)
    (tmp_path / "requirements.txt").write_bytes(f"scipy\r\n{line}\r\ntqdm\r\n".encode())
    first, ours, last, _ = record(tmp_path, "torch", repin=True).split("\r\n")
    assert (first, last) == ("scipy", "tqdm")
    assert ours.startswith(becomes)
    assert ("# ours" in ours) == ("# ours" in line)


@pytest.mark.parametrize(
    "other", ["acme-enginemill", "enginemill-plugins", "--find-links=./vendor/enginemill"]
)
def test_a_line_that_only_mentions_enginemill_stays(tmp_path, installed, other):
    installed(REPOSITORY, **GIT)
    (tmp_path / "requirements.txt").write_text(f"{other}\nenginemill\n")
    assert record(tmp_path, "torch") == f"{other}\nenginemill[torch]\n"


def test_init_leaves_the_users_files_and_add_and_upgrade_follow_the_project(
    tmp_path, installed, monkeypatch
):
    installed(REPOSITORY, **GIT)
    mine = {"requirements.txt": "enginemill-plugins\n", "readme.rst": "Mine\n"}
    model = write_model(tmp_path / "tiny.onnx")
    (root := tmp_path / "p").mkdir()
    for name, text in mine.items():
        (root / name).write_text(text)
    assert main(["init", str(root), str(model)]) == 0
    monkeypatch.chdir(root)
    ours = Path("requirements-enginemill.txt")
    assert ours.read_text().endswith(f"\nenginemill @ git+{REPOSITORY}@abc123\n")
    assert f"pip install -r {ours}" in Path("README-enginemill.md").read_text()
    assert run(root, "git", "check-ignore", "dvc_plots/index.html")

    edit(
        Path("params.yaml"), "variants: {", "variants: {gpu: {precision: fp16, backend: tensorrt},"
    )
    assert main(["add", str(model), "--name", "second", "--set", "backend=openvino"]) == 0
    assert "\nenginemill[openvino] @ git+" in ours.read_text()
    assert f"GPU: pip install -r {ours} 'enginemill[gpu" in ours.read_text()
    with Path(".dvc/config").open("a") as config:
        config.write("['remote \"store\"']\n    url = s3://bucket/engines\n")
    for _ in range(2):
        assert main(["upgrade"]) == 0
    assert ours.read_text().splitlines().count("dvc[s3]") == 1
    assert {name: Path(name).read_text() for name in mine} == mine


def test_upgrade_brings_them_to_a_project_of_the_first_release(tmp_path, installed, monkeypatch):
    installed(REPOSITORY, **GIT)
    monkeypatch.chdir(old_project(tmp_path))
    assert main(["upgrade", "--github-actions"]) == 0
    assert "dvc pull" in Path("README.md").read_text()
    assert "@abc123" in Path("requirements.txt").read_text()
    assert Path(".github/workflows/enginemill.yml").is_file()
    assert run(tmp_path, "git", "check-ignore", "dvc_plots/index.html")
    assert "merge: unset" in run(tmp_path, "git", "check-attr", "merge", "dvc.lock")

    Path("README.md").unlink()
    Path("requirements.txt").unlink()
    assert main(["upgrade"]) == 0
    assert not [*Path().glob("README*"), *Path().glob("requirements*")]
