"""Our code and our double, held to NVIDIA's real Python bindings of three versions."""

import enum
import inspect
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.backends.tensorrt.stubs import stub
from tests.doubles.switch import PYCUDA_SITE, ROOT, VERSIONS, doubled, prepared

SOURCE = ROOT / "src/enginemill/backends/tensorrt"
# Each is one mistake in a copy of a real module: the file, the text and what replaces it.
MISTAKES = {
    "misspelt_method": ("execution.py", "context.set_input_shape", "context.set_in_shape"),
    "misspelt_class": ("runner.py", "trt.Runtime", "trt.RunTime"),
    "misspelt_member": ("builder.py", "BuilderFlag.TF32", "BuilderFlag.TF_32"),
    "misspelt_property": ("builder.py", "config.profiling_verbosity", "config.profile_verbosity"),
    "misspelt_read": ("builder.py", "tensor.name", "tensor.label"),
    "argument_count": ("builder.py", "set_timing_cache, fresh, False", "set_timing_cache, fresh"),
    "old_name": ("runner.py", "device_memory_size_v2", "device_memory_size"),
}


@pytest.fixture(scope="module", params=VERSIONS)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def real(release):
    probe = Path(__file__).with_name("probe_bindings.py")
    done = subprocess.run(
        [sys.executable, "-P", probe, prepared(f"tensorrt-{release}")],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(PYCUDA_SITE), str(ROOT)])},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def checked(real, tmp_path_factory):
    """mypy's complaints by module, and the TensorRT members that it saw the backend use."""
    folder = tmp_path_factory.mktemp("bindings")
    (folder / "tensorrt.pyi").write_text(stub(real["surface"]))
    for path in set(SOURCE.glob("[a-z]*.py")) - {SOURCE / "rtx.py"}:
        text = path.read_text().replace("enginemill.backends.tensorrt.", "")
        (folder / path.name).write_text(text)
    for name, (file, right, wrong) in MISTAKES.items():
        text = (folder / file).read_text()
        assert right in text
        (folder / f"{name}.py").write_text(text.replace(right, wrong))
    options = "--config-file= --cache-dir=/dev/null --no-site-packages --ignore-missing-imports"
    options += " --enable-error-code=deprecated --no-error-summary ."
    command = [sys.executable, "-P", "-m", "mypy", *options.split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    complaints, used = {}, set()
    for module, message in re.findall(r"^(\w+)\.py:\d+: error: (.*)", done.stdout, re.MULTILINE):
        if use := re.search(r"tensorrt\.([\w.]+) is deprecated", message):
            used.add(use[1])
        else:
            complaints[module] = f"{complaints.get(module, '')}{message}\n"
    return complaints, used


def test_every_name_and_argument_count_exists(checked, release):
    complaints = {name: text for name, text in checked[0].items() if name not in MISTAKES}
    if release == "11.4":
        # Reached only past `require_calibrators`, which the real 11.4 is shown below to refuse.
        assert "IInt8EntropyCalibrator2" in complaints.pop("native")
    assert complaints == {}


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        ("misspelt_method", '"IExecutionContext" has no attribute "set_in_shape"'),
        ("misspelt_class", 'has no attribute "RunTime"'),
        ("misspelt_member", 'has no attribute "TF_32"'),
        ("misspelt_property", '"IBuilderConfig" has no attribute "profile_verbosity"'),
        ("misspelt_read", '"ITensor" has no attribute "label"'),
        ("argument_count", '"require" has incompatible type'),
    ],
)
def test_the_check_fails_on_a_mistake(checked, mistake, complaint):
    assert complaint in checked[0][mistake]


def test_the_check_fails_on_a_10_x_name_under_11_alone(checked, release):
    refused = 'no attribute "device_memory_size"' in checked[0].get("old_name", "")
    assert refused == (release == "11.4")


def _public(owner):
    return {name: getattr(owner, name) for name in dir(owner) if not name.startswith("_")}


def _differences(double, surface, prefix=""):
    for name, item in _public(double).items():
        entry, path = surface.get(name), prefix + name
        if entry is None:
            yield f"{path} does not exist"
        elif isinstance(item, enum.EnumType):
            members = {member.name: member.value for member in item}
            if not members.items() <= entry["enum"].items():
                yield f"{path} is {members}, not within {entry['enum']}"
        elif isinstance(item, type):
            yield from _differences(item, entry["class"], f"{path}.")
        elif callable(item):
            names = [name for name in inspect.signature(item).parameters if name != "self"]
            if not any(
                names == overload["names"][: len(names)] and len(names) >= overload["required"]
                for overload in entry.get("overloads", ())
            ):
                yield f"{path} takes {names}, not {entry}"
        elif "property" not in entry or not (entry["writable"] or isinstance(item, property)):
            yield f"{path} is not such a property"


def test_the_double_has_only_what_the_bindings_have(real, release):
    with doubled(release):
        import tensorrt

        assert tensorrt.__version__ == real["version"]
        assert list(_differences(tensorrt, real["surface"])) == []
        tensorrt.Builder.build_engine = lambda self, network, config: None
        assert list(_differences(tensorrt, real["surface"])) == [
            "Builder.build_engine does not exist"
        ]


def test_the_check_saw_every_member_that_the_backend_needs_of_the_double(checked, release):
    with doubled(release):
        import tensorrt

        needed = {
            f"{name}.{member}"
            for name, owner in _public(tensorrt).items()
            if isinstance(owner, type) and issubclass(owner, tensorrt._core.Strict)
            for member in _public(owner)
        }
    assert len(needed) > 50
    # mypy checks a read of a writable property without reporting it: see misspelt_read.
    assert needed - checked[1] <= {"ITensor.name", "ITensor.dtype"}


def test_our_callbacks_and_errors_work_on_the_real_classes(real, release):
    assert "through C++" in real["logged"]
    assert real["keeps_building"] is True
    assert "TensorRT could not start" in real["no_builder"]
    assert len(real["dtypes"]) == 9
    assert (real["no_calibrators"] is not None) == (release == "11.4")
    assert (real["no_level"] is not None) == (release == "10.3")
