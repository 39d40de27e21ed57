import shutil
from dataclasses import asdict

import pytest

from enginemill.config.compose import (
    compose_config,
    compose_settings,
    lay_over,
    read_yaml,
    template_folder,
    to_settings,
)
from enginemill.core.errors import InputError
from enginemill.core.schemes import SCHEMES
from enginemill.core.settings.root import Settings

SHIPPED = template_folder() / "conf"
MODEL = """\
# @package _global_
# Grüße aus Zürich
model:
  path: data/m/model.onnx
calibration:
  method: mse
  ranges: {conv.1/out: 6.0}
"""


@pytest.fixture
def conf(tmp_path):
    folder = shutil.copytree(SHIPPED, tmp_path / "conf")
    (folder / "model/m.yaml").write_text(MODEL, encoding="utf-8")
    return folder


def keys(content, prefix=""):
    for name, value in content.items():
        if isinstance(value, dict) and value:
            yield from keys(value, f"{prefix}{name}.")
        else:
            yield prefix + name


def test_the_shipped_defaults_are_those_of_the_dataclasses():
    assert compose_settings(SHIPPED, None) == Settings()


def test_the_shipped_files_show_every_setting():
    shown = read_yaml(SHIPPED / "config.yaml")
    shown |= {path.parent.name: read_yaml(path) for path in SHIPPED.glob("*/default.yaml")}
    elsewhere = ("precision", "backend", "model.", *(f"budget.{name}." for name in SCHEMES))
    expected = {key for key in keys(asdict(Settings())) if not key.startswith(elsewhere)}
    # That one only carries `task` to the stages.
    assert expected - set(keys(shown)) == {"budget.task"}


@pytest.mark.parametrize("name", ["digits", "minilm"])
def test_the_examples_compose(name):
    assert compose_settings(SHIPPED, name).model.path.startswith(f"data/{name}/")


def test_later_layers_win(conf):
    words = ["calibration.method=entropy", "calibration.thorough=true", "data.seed=3"]
    settings = to_settings(
        lay_over(compose_config(conf, "m", words), {"here": {"data": {"seed": 4}}})
    )
    assert settings.calibration.ranges == {"conv.1/out": 6.0}
    assert (settings.calibration.method, settings.calibration.thorough) == ("entropy", True)
    assert settings.data.seed == 4


def test_an_override_may_hold_any_letters(conf):
    words = ["data.classes=[Kreis, Würfel ,'é, 猫']", "model.path=données (2)/模型 v2.onnx"]
    settings = compose_settings(conf, "m", words)
    assert settings.data.classes == ["Kreis", "Würfel", "é, 猫"]
    assert settings.model.path == "données (2)/模型 v2.onnx"


def test_a_group_can_be_swapped(conf):
    (conf / "benchmark/long.yaml").write_text("duration_s: 30\n")
    assert compose_settings(conf, "m", ["benchmark=long"]).benchmark.duration_s == 30
    chosen = f"{MODEL}defaults: [{{override /benchmark: long}}]\n"
    (conf / "model/m.yaml").write_text(chosen, encoding="utf-8")
    assert compose_settings(conf, "m").benchmark.duration_s == 30


@pytest.mark.parametrize("plus", ["", "+"])
def test_an_override_adds_an_entry_to_a_dict(conf, plus):
    settings = compose_settings(conf, "m", [f"{plus}budget.outputs.y.ignore=true"])
    assert settings.budget.outputs["y"].ignore is True


def test_files_saved_on_windows_give_the_same_settings(conf):
    clean = compose_settings(conf, "m")
    for path in conf.rglob("*.yaml"):
        path.write_text(path.read_text(encoding="utf-8"), encoding="utf-8-sig", newline="\r\n")
    assert compose_settings(conf, "m") == clean


@pytest.mark.parametrize("text", [f"# Ours\n{MODEL}", f"---\n{MODEL}", MODEL.partition("\n")[2]])
def test_the_package_line_may_come_late_or_not_at_all(conf, text):
    clean = compose_settings(conf, "m")
    (conf / "model/m.yaml").write_text(text, encoding="utf-8")
    assert compose_settings(conf, "m") == clean


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("calibration.metod=mse", "no setting 'calibration.metod'.* 'calibration.method'"),
        ("+calibraton.method=mse", "no setting 'calibraton.method'.* 'calibration.method'"),
        ("precison=int8", "no setting 'precison'.* 'precision'"),
        ("budget.outputs.y.ignor=true", "'budget.outputs.y.ignore'"),
        ("calibration.method=best", "calibration.method is 'best'. Choose one of 'auto'"),
        ("calibration.percentile=high", "calibration.percentile cannot be used"),
        ("keep_float.names=conv", r"takes a list. Write it as \[a, b\]"),
        ("calibration=fast", "no conf/calibration/fast.yaml. Choose one of 'default'"),
        ("shapes=x:1~8", "cannot be read. Write KEY=VALUE, with quotes"),
        ("build=null", "do not fit together"),
    ],
)
def test_a_bad_override_is_named(conf, word, message):
    with pytest.raises(InputError, match=message):
        compose_settings(conf, "m", [word])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MODEL.replace("method", "Method"), "m.yaml: There is no setting 'calibration.Method'"),
        (MODEL.replace("  method", "\tmethod"), "m.yaml, line 6: .*Indent with spaces"),
        (MODEL + "model: {}\n", "m.yaml, line 8: found duplicate key"),
        (MODEL + "data.seed: 1\n", "'data.seed' is one key here. Nest it"),
        (MODEL + "data:\n", "data is empty"),
        (MODEL.encode("utf-16"), "m.yaml is not UTF-8 text"),
    ],
)
def test_a_bad_file_is_named(conf, content, message):
    (conf / "model/m.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(InputError, match=message):
        compose_settings(conf, "m")


def test_an_unknown_model_gets_the_nearest_names(conf):
    with pytest.raises(InputError, match=r"no model 'digit'.* nearest names are 'digits'"):
        compose_settings(conf, "digit")


def test_a_range_of_synthetic_values_may_be_in_whole_numbers(conf):
    with (conf / "model/m.yaml").open("a") as file:
        file.write("data: {ranges: {image: [0, 255]}}\n")
    ranges = compose_settings(conf, "m", ["+data.ranges.gain=[-1,0.5]"]).data.ranges
    assert ranges == {"image": [0, 255], "gain": [-1, 0.5]}
    with pytest.raises(InputError, match=r"data\.ranges gives 'gain'"):
        compose_settings(conf, "m", ["+data.ranges.gain=[low,1]"])
