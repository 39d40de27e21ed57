"""`enginemill upgrade`, on a project that the first release made."""

import json
import re
from importlib.metadata import version

import pytest
import yaml
from dvc.repo import Repo

from enginemill.cli.main import main
from enginemill.config.compose import compose_settings
from enginemill.core.folder_lock import LOCK
from enginemill.core.storage import folder_hashes
from enginemill.project.params import read_params
from enginemill.project.scaffold.template import params_text, template_files
from enginemill.project.upgrade.merge import Merge
from enginemill.project.upgrade.pipeline import merge_pipeline, with_opbench
from enginemill.project.upgrade.project import RELEASES
from tests.project.old_project import edit, old_project
from tests.project.projects import run

TODAY = template_files()
FIRST = {k: "".join(v) for k, v in json.loads((RELEASES / "0.1.0.json").read_bytes()).items()}
BUILD_PARAMS = "      - resolved/${item.m}.json: [build]\n"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.chdir(old_project(tmp_path))
    return tmp_path


def files(root):
    return {n: h for n, h in folder_hashes(root).items() if not n.startswith((".git/", ".dvc/"))}


def merged_stages(*edits):
    mine, merge = FIRST["dvc.yaml"], Merge()
    for old, new in edits:
        assert old in mine
        mine = mine.replace(old, new)
    text = merge_pipeline(merge, FIRST["dvc.yaml"], mine, TODAY["dvc.yaml"])
    return yaml.safe_load(text)["stages"], merge.kept


def test_every_release_keeps_its_template():
    path = RELEASES / f"{version('enginemill')}.json"
    kept = json.loads(path.read_bytes()) if path.exists() else {}
    assert {name: "".join(lines) for name, lines in kept.items()} == TODAY, (
        "The template has changed. If this version has been released, raise it in pyproject.toml. "
        "Then run: python -m tests.project.keep_release"
    )


def test_unedited_files_end_as_init_writes_them(root, capsys):
    assert {name: (root / name).read_text() for name in FIRST} == FIRST
    # As releases in between wrote it.
    axes = next(line for line in TODAY["conf/data/default.yaml"].splitlines(True) if "axes" in line)
    lines = FIRST["conf/data/default.yaml"].splitlines(True)
    (root / "conf/data/default.yaml").write_text("".join([*lines[:12], axes, *lines[12:]]))

    assert main(["upgrade"]) == 0
    found = {name: (root / name).read_text() for name in TODAY}
    opbench = re.search(r"  opbench:\n.*?\n\n", FIRST["dvc.yaml"], re.DOTALL)[0]
    assert opbench in found["dvc.yaml"]
    assert found | {"dvc.yaml": found["dvc.yaml"].replace(opbench, "")} == TODAY
    assert (root / "conf/opbench/cases.yaml").is_file()
    assert yaml.safe_load((root / "params.yaml").read_text())["variants"] == {}
    said = capsys.readouterr()
    assert "dvc.yaml: stages.build_variant\n" in said.out
    assert "benchmark.duration_s follows the new default" in said.out
    # That one warning depends on where this enginemill was installed from.
    assert all("requirements.txt can name" in line for line in said.err.splitlines())
    # As a killed stage leaves it.
    (root / LOCK).touch()
    assert LOCK not in run(root, "git", "status", "--short")
    with Repo() as repo:
        assert repo.dvcignore.is_ignored_file(str(root / LOCK))
    (root / LOCK).unlink()

    upgraded = files(root)
    assert main(["upgrade"]) == 0
    assert "up to date" in capsys.readouterr().out
    assert files(root) == upgraded


def test_edits_are_kept(root, capsys):
    pipeline = root / "dvc.yaml"
    edit(
        pipeline,
        "cmd: enginemill stage build",
        "frozen: true\n    cmd: nice enginemill stage build",
    )
    edit(pipeline, BUILD_PARAMS, BUILD_PARAMS.replace("[build]", "[build, shapes]"))
    edit(pipeline, "${item.p}/engine\n      - a", "${item.p}/engine: {push: false}\n      - a")
    edit(pipeline, "[artifacts, metrics]", "[artifacts, metrics, notes.md]")
    edit(pipeline, "stages:\n", "vars:\n  - to: there\nstages:\n")
    edit(
        pipeline,
        "plots:\n  - l",
        "  ship:\n    matrix: *variants\n    cmd: go ${to}\nplots:\n  - a.csv\n  - l",
    )
    edit(root / "conf/benchmark/default.yaml", "duration_s: 1.0", "duration_s: 5")
    edit(root / "conf/calibration/default.yaml", "method: ", "# Ours\nmethod: entropy  # not ")
    edit(root / "conf/plots/latency.json", '"title": null}},', '"title": "Net"}},')
    (root / "conf/build/default.yaml").write_text("threads: 1\n")
    (root / "conf/plots/tradeoff.json").unlink()
    (root / "conf/data/mine.yaml").write_text("seed: 3\n")
    before = files(root)

    assert main(["upgrade"]) == 0
    found = yaml.safe_load(pipeline.read_text())
    stages = found["stages"]
    for name, key in (("build", "build"), ("build_variant", "${item.p}.build")):
        assert stages[name]["frozen"]
        assert stages[name]["cmd"].startswith("nice ")
        assert {*stages[name]["params"][0]["resolved/${item.m}.json"]} == {key, "shapes"}
        assert [*stages[name]["outs"][0].values()] == [{"push": False, "persist": True}]
    assert stages["report"]["deps"] == ["artifacts", "metrics", "notes.md"]
    assert {"fingerprint.json": ["code.report", "variants", "unavailable"]} in stages["report"][
        "params"
    ]
    assert stages["ship"]["matrix"] == {"m": "${models}", "p": "${precisions}"}
    assert (found["vars"], found["plots"][0]) == ([{"to": "there"}, {"variants": {}}], "a.csv")
    settings = compose_settings(root / "conf", "tiny")
    assert (settings.benchmark.duration_s, settings.calibration.method) == (5, "entropy")
    assert "# Ours\n" in (root / "conf/calibration/default.yaml").read_text()
    for name in (
        "plots/latency.json",
        "plots/tradeoff.json",
        "build/default.yaml",
        "data/mine.yaml",
    ):
        assert files(root).get(f"conf/{name}") == before.get(f"conf/{name}")
    warnings = capsys.readouterr().err
    assert "conf/benchmark/default.yaml: duration_s stays as you have it" in warnings
    assert "conf/plots/latency.json stays as you have it" in warnings


def test_every_comment_survives():
    lines = FIRST["dvc.yaml"].splitlines()
    mine = "".join(f"{line}  # beside {n}.\n# below {n}.\n" for n, line in enumerate(lines))
    new = with_opbench(FIRST["dvc.yaml"], TODAY["dvc.yaml"])
    text = merge_pipeline(Merge(), FIRST["dvc.yaml"], mine, new)
    assert re.findall(r"# be\w+ \d+\.", text) == re.findall(r"# be\w+ \d+\.", mine)
    assert yaml.safe_load(text) == yaml.safe_load(new)


def test_an_edit_to_the_output_that_was_split_leaves_no_overlapping_outputs(root, capsys):
    edit(
        root / "dvc.yaml", "- artifacts/${item}/data\n", "- artifacts/${item}/data: {push: false}\n"
    )
    mine = (root / "dvc.yaml").read_text()
    assert main(["upgrade"]) == 2
    assert "now three outputs" in capsys.readouterr().err
    assert (root / "dvc.yaml").read_text() == mine


def test_line_ends_and_a_byte_order_mark_stay(root):
    names = ("dvc.yaml", "conf/data/default.yaml", "params.yaml")
    for path in (root / name for name in names):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert main(["upgrade"]) == 0
    for name in names:
        saved = (root / name).read_bytes()
        assert saved.startswith(b"\xef\xbb\xbf#")
        assert saved.count(b"\n") == saved.count(b"\r\n")
    assert (root / names[1]).read_text(encoding="utf-8-sig") == TODAY[names[1]]
    assert "build_variant" in (root / "dvc.yaml").read_text()


def test_a_deleted_stage_gets_no_twin_and_a_narrowed_one_a_narrow_twin():
    benchmark = re.search(r"  benchmark:\n.*?\n\n", FIRST["dvc.yaml"], re.DOTALL)[0]
    narrow = (
        "  sensitivity:\n    matrix: *variants",
        "  sensitivity:\n    matrix: {m: [a], p: [b]}",
    )
    stages, kept = merged_stages((benchmark, ""), narrow)
    assert not {"benchmark", "benchmark_variant"} & stages.keys()
    assert list(kept) == ["stages.benchmark"]
    assert stages["sensitivity_variant"]["matrix"] == {"m": ["a"], "p": "${variants}"}


def test_the_next_release_merges_into_edited_twins():
    base, dep = TODAY["dvc.yaml"], "      - artifacts/${item.m}/signature.json\n"
    new = base.replace(dep, f"{dep}      - theirs\n").replace("[code.build,", "[code.build, more,")
    new = new.replace("cmd: enginemill stage build", "cmd: enginemill stage build --new")
    mine = base.replace(dep, f"{dep}      - mine\n")
    mine = mine.replace("<<: *build\n", "<<: *build\n    frozen: true\n")
    stages = yaml.safe_load(merge_pipeline(Merge(), base, mine, new))["stages"]
    for stage in (stages["build"], stages["build_variant"]):
        assert {"mine", "theirs"} <= {*stage["deps"]}
        assert "--new" in stage["cmd"]
        assert "more" in stage["params"][-1]["fingerprint.json"]
    assert stages["build_variant"]["frozen"]
    assert "frozen" not in stages["build"]


def test_a_dependency_that_cannot_be_added_is_named():
    _, kept = merged_stages(("      - fingerprint.json: [code.gate]\n", ""))
    assert list(kept) == ["stages.gate.params.fingerprint.json"]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("dvc.yaml", BUILD_PARAMS, "", "stages.build_variant.params"),
        ("dvc.yaml", "  gate:", "  build_variant:", "Rename your stage"),
        ("dvc.yaml", "always_changed: true", "meta: {enginemill: 99.0.0}", "Upgrade enginemill"),
        ("dvc.yaml", "always_changed: true", "meta: ours", "stages.configure.meta"),
        ("dvc.yaml", "stages:", "<<<<<<< HEAD\nstages:", "dvc.yaml is not YAML"),
        ("dvc.yaml", "deps: [conf]", "deps: [conf, metrics]", "would not run"),
        ("dvc.yaml", "stage configure", "something else", "in a project's folder"),
        ("params.yaml", "backend:", "variants: [large, small]\nbackend:", "variants must hold"),
        (
            "conf/config.yaml",
            "defaults:\n  - schema\n",
            "calibration: {small_layers: true}\ndefaults:\n  - schema\n  - _self_  # first\n",
            "would change calibration.small_layers from true to false",
        ),
    ],
)
def test_what_cannot_be_merged_changes_nothing(root, capsys, name, old, new, message):
    edit(root / name, old, new)
    if "_self_" in new:
        edit(root / name, "  - _self_\n", "")
    before = files(root)
    assert main(["upgrade"]) == 2
    assert message in capsys.readouterr().err
    assert files(root) == before


def test_a_project_that_asks_for_variants_can_be_upgraded(root):
    edit(root / "params.yaml", "backend:", "variants:\n  half: {precision: fp16}\nbackend:")
    assert main(["upgrade"]) == 0
    assert [variant.name for variant in read_params(root).named] == ["half"]


def test_uncommenting_the_example_is_enough(tmp_path):
    for text, names in (("# entropy", []), ("entropy", ["entropy"])):
        (tmp_path / "params.yaml").write_text(params_text("tiny").replace("# entropy", text))
        assert [variant.name for variant in read_params(tmp_path).named] == names
