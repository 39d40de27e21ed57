"""What a release promises to keep: its public names, and the files that it stored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import enginemill
from enginemill.backends.cpu import lacks_vnni
from enginemill.calibration.calibrate import calibrate
from enginemill.cli.main import main
from enginemill.core.schemes import SCHEMES
from enginemill.data.samples import Samples
from enginemill.lowering.convert import convert
from enginemill.lowering.target import Target
from enginemill.sources.reference import read_reference
from tests.project.old_project import edit, old_project
from tests.project.projects import VARIANT_STAGES, run, stages_run
from tests.workbench import sqnr_db

# Each folder is the output of `enginemill verify --out` in one format. Add folders; never edit one.
STORED = sorted((Path(__file__).parent / "stored").glob("format-*"))


def test_the_public_names():
    assert enginemill.__all__ == ["InputError", "load", "verify"]
    assert all(callable(getattr(enginemill, name)) for name in enginemill.__all__)


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def artifacts(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored") / "artifacts/tiny"


def measured_sqnr_db(artifacts, precision):
    batches = zip(
        Samples(artifacts / "data/evaluation"), read_reference(artifacts / "reference"), strict=True
    )
    with enginemill.load(artifacts / precision / "engine") as engine:
        pairs = [
            (old["y"], engine.run(batch.inputs)["y"]) for batch, old in batches if not batch.probe
        ]
    expected, actual = map(np.concatenate, zip(*pairs, strict=True))
    return sqnr_db(expected, actual)


def test_a_stored_engine_gives_its_recorded_accuracy(artifacts):
    recorded = json.loads((artifacts.parents[1] / "metrics/tiny/int8/accuracy.json").read_text())
    assert measured_sqnr_db(artifacts, "int8") == pytest.approx(recorded["sqnr_db"], abs=0.5)


def test_a_stored_recipe_and_statistics_still_convert(artifacts, tmp_path):
    model, fresh, summary = artifacts / "model.onnx", tmp_path / "recipe", tmp_path / "summary.json"
    samples = Samples(artifacts / "data/calibration")
    calibrate(model, samples, artifacts / "statistics", fresh, target=Target(SCHEMES["int8"]))
    for recipe in (artifacts / "int8/calibration", fresh):
        convert(model, recipe, tmp_path / "graph.onnx", summary)
        assert json.loads(summary.read_text())["int8_nodes"] == 2


def test_a_later_format_asks_for_an_upgrade(artifacts):
    manifest = artifacts / "int8/engine/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(enginemill.InputError, match=r"format 99.*Upgrade enginemill"):
        enginemill.load(manifest.parent)


def test_an_old_project_s_engines_and_metrics_open(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(old_project(tmp_path))
    artifacts = tmp_path / "artifacts/tiny"
    # The INT8 engine has 8-bit weights, which the release that built it also refused without VNNI.
    if lacks_vnni():
        with pytest.raises(enginemill.InputError, match="This CPU lacks VNNI"):
            enginemill.load(artifacts / "int8/engine")
    for precision in ("fp16",) if lacks_vnni() else ("fp16", "int8"):
        recorded = json.loads((tmp_path / f"metrics/tiny/{precision}/accuracy.json").read_text())
        assert measured_sqnr_db(artifacts, precision) == pytest.approx(recorded["sqnr_db"], abs=0.5)
    assert main(["check"]) == 0
    assert "all 3 engines are within budget" in capsys.readouterr().out
    assert main(["report"]) == 0
    assert main(["inspect", str(artifacts / "int8/engine")]) == 0


@pytest.mark.slow
def test_an_old_project_runs_as_it_is_and_builds_a_variant_once_upgraded(tmp_path):
    root = old_project(tmp_path)
    edit(root / "params.yaml", "[fp32, fp16, int8]", "[int8]")
    edit(root / "conf/calibration/default.yaml", "method: ", "method: entropy  # not ")
    pipeline = root / "dvc.yaml"
    build = "cmd: enginemill stage build ${item.m} ${item.p}"
    edit(pipeline, build, build + " && echo ${item.p} >> built.txt")
    edit(pipeline, "\nplots:", "  ship:\n    cmd: echo sent\n    deps: [data/tiny]\n\nplots:")
    output = run(root, "dvc", "repro")
    assert {"export@tiny", "benchmark@tiny-int8", "opbench", "ship", "gate"} <= stages_run(output)
    assert "Passed" in output

    run(root, "enginemill", "upgrade")
    edit(root / "params.yaml", "variants: {", "variants: {half: {precision: fp16},")
    output = run(root, "dvc", "repro")
    twins = {f"{stage}_variant@tiny-half" for stage in VARIANT_STAGES}
    # The upgrade changed these two stages' outputs. No engine is built again.
    changed = {"data@tiny", "benchmark@tiny-int8"}
    assert stages_run(output) == {"configure", *changed, *twins, "report", "gate"}
    assert "all 2 engines are within budget" in output
    assert (root / "built.txt").read_text().split() == ["int8", "half"]
    assert '"entropy"' in (root / "resolved/tiny.json").read_text()
