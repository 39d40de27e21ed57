"""The wheel as a file: its format, its name and version, and what is and is not in it."""

import base64
import csv
import hashlib
import io
import json
import shutil
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.metadata import Metadata
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from enginemill.core.errors import InputError
from enginemill.core.layout import Layout
from enginemill.tools.package.wheel.archive import write_archive
from enginemill.tools.package.wheel.naming import module_name
from tests.tools.package.wheels import (
    REAL,
    RELEASED,
    imported,
    judged,
    package,
    self_check,
    unpack,
    wheel_of,
)
from tests.workbench import graph


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    return judged(tmp_path_factory.mktemp("judged"))


@pytest.fixture
def copy(layout, tmp_path):
    return Layout(shutil.copytree(layout.root, tmp_path / "copy"), layout.name, layout.variant)


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def metadata(wheel):
    (text,) = [content for name, content in contents(wheel).items() if name.endswith("/METADATA")]
    return Metadata.from_email(text, validate=True)


def check_record(files):
    record = list(files)[-1]
    rows = list(csv.reader(io.StringIO(files[record].decode())))
    assert rows.pop() == [record, "", ""]
    assert [row[0] for row in rows] == list(files)[:-1]
    for name, digest, size in rows:
        encoded = base64.urlsafe_b64encode(hashlib.sha256(files[name]).digest())
        assert (digest, int(size)) == (f"sha256={encoded.decode().rstrip('=')}", len(files[name]))


def test_it_is_a_valid_wheel_that_says_where_it_came_from(layout, tmp_path):
    wheel = wheel_of(layout, tmp_path / "out", "--name", "My-Net", "--wheel-version", "v1.2-RC1")
    assert wheel.name == "my_net-1.2rc1-py3-none-any.whl"
    files, described = contents(wheel), metadata(wheel)
    assert {name.partition("/")[0] for name in files} == {"My_Net", "my_net-1.2rc1.dist-info"}
    check_record(files)
    assert (described.name, described.version) == ("My_Net", Version("1.2rc1"))
    provenance = json.loads(files["My_Net/provenance.json"])
    assert provenance["accuracy"]["sqnr_db"] == json.loads(layout.accuracy.read_text())["sqnr_db"]
    assert f"Source SHA-256: {provenance['source_sha256']}\n" in described.description


def test_python_310_gets_the_last_runtime_for_it_and_later_ones_get_our_own(layout, tmp_path):
    described = metadata(wheel_of(layout, tmp_path / "out"))
    assert "3.10.0" in described.requires_python

    def required(python):
        on = {"python_version": python}
        found = [r for r in described.requires_dist if not r.marker or r.marker.evaluate(on)]
        return {each.name: each.specifier for each in found}

    assert required("3.10").keys() == required("3.12").keys() == {"numpy", "onnxruntime"}
    assert "1.23.2" in required("3.10")["onnxruntime"]
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (ours,) = [each for each in project["dependencies"] if each.startswith("onnxruntime")]
    assert required("3.12")["onnxruntime"] == ours.removeprefix("onnxruntime")


def test_a_graph_that_no_runtime_for_310_reads_requires_311(tmp_path, capsys):
    model = graph("(float[N,32] x) => (float[N,32] y) { y = Swish(x) }", opset=24)
    layout = judged(tmp_path / "new", precision="fp32", model=model)
    if b"Swish" not in (layout.engine / "graph.onnx").read_bytes():
        pytest.skip("this release of onnx lowers the operator")
    assert "3.10.0" not in metadata(wheel_of(layout, tmp_path / "out")).requires_python
    assert "needs Python 3.11 or later" in capsys.readouterr().err


def test_the_same_engine_gives_the_same_bytes_from_any_folder(layout, copy, tmp_path):
    first, second = wheel_of(layout, tmp_path / "a"), wheel_of(copy, tmp_path / "b")
    assert (first.name, first.read_bytes()) == (second.name, second.read_bytes())
    assert wheel_of(layout, tmp_path / "a") == first


def test_another_engine_gets_another_version_and_never_takes_a_used_one(layout, tmp_path, capsys):
    other = judged(tmp_path / "other", data={split: rows * 2 for split, rows in REAL.items()})
    wheels = wheel_of(layout, tmp_path / "a"), wheel_of(other, tmp_path / "b")
    assert len({parse_wheel_filename(wheel.name)[1] for wheel in wheels}) == 2
    first = wheel_of(layout, tmp_path / "c", "--wheel-version", "1.0")
    before = first.read_bytes()
    for version in "1.0", "1.0.0":
        assert (
            package(other.engine, first.parent, "--allow-missed", "--wheel-version", version) == 2
        )
        assert "a different wheel with the same name and version" in capsys.readouterr().err
    assert (list(first.parent.iterdir()), first.read_bytes()) == ([first], before)


def test_the_users_data_is_in_it_only_on_request(layout, tmp_path):
    def leaked(wheel):
        everything = b"".join(contents(wheel).values())
        return {
            split
            for split, rows in REAL.items()
            if any(row[:2].tobytes() in everything for row in rows)
        }

    assert leaked(wheel_of(layout, tmp_path / "default")) == set()
    assert leaked(wheel_of(layout, tmp_path / "asked", "--real-samples")) == {"evaluation"}


def test_by_default_the_users_data_is_not_even_read(layout, copy, tmp_path):
    for folder in copy.samples, copy.reference, copy.statistics:
        shutil.rmtree(folder)
    without, beside = wheel_of(copy, tmp_path / "a"), wheel_of(layout, tmp_path / "b")
    assert without.read_bytes() == beside.read_bytes()


@pytest.mark.parametrize(
    ("damage", "options", "message"),
    [
        (lambda at: at.model.unlink(), [], "model.onnx is missing, and packaging needs"),
        (lambda at: shutil.copy(at.graph, at.model), [], "not the model that the engine was"),
        (lambda at: shutil.rmtree(at.reference), ["--real-samples"], "reference is missing"),
        (lambda at: shutil.rmtree(at.samples), ["--real-samples"], "evaluation is missing"),
        (
            lambda at: shutil.copytree(
                at.calibration_samples, at.evaluation_samples, dirs_exist_ok=True
            ),
            ["--real-samples"],
            "does not hold the samples that the engine was judged on",
        ),
        (lambda at: None, ["--wheel-version", "latest"], "not a version that pip accepts"),
    ],
)
def test_what_is_missing_or_wrong_is_named(copy, tmp_path, capsys, damage, options, message):
    damage(copy)
    assert package(copy.engine, tmp_path / "out", "--allow-missed", *options) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("options", [[], ["--real-samples"]])
def test_a_folder_of_the_first_release_is_packaged(tmp_path, options):
    layout = Layout(shutil.copytree(RELEASED, tmp_path / "old"), "tiny", "int8")
    with imported(unpack(wheel_of(layout, tmp_path / "out", *options)), "tiny") as module:
        assert self_check(module) == 0


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("resnet-50.v2", "resnet_50_v2"),
        ("3d unet", "model_3d_unet"),
        ("模型", "model"),
        ("class", "class_engine"),
        ("Code", "Code_engine"),
        ("distutils", "distutils_engine"),
        ("numpy", "numpy_engine"),
        ("tensorrt-cu12", "tensorrt_cu12_engine"),
    ],
)
def test_a_models_name_is_adapted(model, name):
    assert module_name(model, None) == name


@pytest.mark.parametrize(
    "name", ["", "3d", "a b", "a/b", "é", "net_", "net\n", "class", "json", "NumPy", "onnxruntime"]
)
def test_a_given_name_that_will_not_do_is_refused(name):
    with pytest.raises(InputError, match="--name"):
        module_name("net", name)


def test_a_large_file_and_an_odd_name_are_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)
    (weights := tmp_path / "weights").write_bytes(bytes(range(256)) * 5000)
    files = {'net/a,"b".so': weights}
    wheel = write_archive(tmp_path / "out", "net", Version("1"), files, {"WHEEL": b""})
    assert contents(wheel)['net/a,"b".so'] == weights.read_bytes()
    check_record(contents(wheel))


def test_a_failure_while_writing_leaves_nothing(tmp_path):
    with pytest.raises(FileNotFoundError):
        write_archive(tmp_path, "net", Version("1"), {"a": b"", "b": tmp_path / "gone"}, {})
    assert list(tmp_path.iterdir()) == []
