"""The table of model formats. A format's libraries are imported only when it is opened."""

import re
from dataclasses import dataclass
from pathlib import Path

from enginemill.core.errors import InputError
from enginemill.sources.refusals import conversion_advice, hub_hint, is_lfs_pointer


@dataclass(frozen=True)
class Framework:
    title: str
    source: str
    """What makes the `Source`, from a format's name and the model's settings."""
    modules: tuple[str, ...] = ()
    """What must be installed. Our extra for it is named after the first."""
    packages: tuple[str, ...] = ()
    """Those whose versions can change an export."""


ONNX = Framework("ONNX", "enginemill.sources.onnx_source:OnnxSource")
TENSORFLOW = Framework(
    "TensorFlow",
    "enginemill.sources.tensorflow.source:TensorFlowSource",
    ("tensorflow", "tf2onnx", "tf_keras"),
    ("tensorflow", "tensorflow-cpu", "keras", "tf-keras", "tf2onnx"),
)
PYTORCH = Framework(
    "PyTorch", "enginemill.sources.pytorch.source:open_pytorch", ("torch",), ("torch",)
)
HUGGING_FACE = Framework(
    "PyTorch with transformers",
    "enginemill.sources.huggingface.source:open_checkpoint",
    ("torch", "transformers"),
    ("torch", "transformers"),
)


@dataclass(frozen=True)
class ModelFormat:
    name: str
    framework: Framework
    suffixes: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()
    """For a format that is a folder, the files of which it holds one."""
    pattern: str = ""
    """For a format that is not named by a plain path, what the whole name looks like. Its group
    `file` is the file that it is read from. With no such group, it is not on this machine."""

    def fits(self, path: Path) -> bool:
        if self.pattern:
            return bool(re.fullmatch(self.pattern, str(path)))
        marked = any(path.name == name or (path / name).is_file() for name in self.markers)
        return marked or (path.suffix.lower() in self.suffixes and not path.is_dir())


FORMATS = (
    ModelFormat("hub", HUGGING_FACE, pattern=r"hf:.*"),
    ModelFormat("function", PYTORCH, pattern=r"(?P<file>.+\.py):[^:/\\]*"),
    ModelFormat("saved_model", TENSORFLOW, markers=("saved_model.pb", "saved_model.pbtxt")),
    ModelFormat("onnx", ONNX, (".onnx",)),
    ModelFormat("keras", TENSORFLOW, (".keras", ".h5", ".hdf5")),
    ModelFormat("frozen", TENSORFLOW, (".pb", ".pbtxt")),
    ModelFormat("checkpoint", HUGGING_FACE, markers=("config.json", "model.safetensors")),
    ModelFormat("program", PYTORCH, (".pt2",)),
)
CHOICES = (
    "an .onnx, .pt2, .pb, .keras or .h5 file, a SavedModel or Hugging Face folder, "
    "hf:NAME, or file.py:function"
)


def find_format(path: Path) -> ModelFormat | None:
    """The first that fits."""
    return next((each for each in FORMATS if each.fits(path)), None)


def source_file(name: str | Path) -> Path | None:
    """The file or folder that a model's name points to, or None if it is fetched from elsewhere."""
    for each in FORMATS:
        if each.pattern and (found := re.fullmatch(each.pattern, str(name))):
            return Path(found["file"]) if "file" in found.groupdict() else None
    return Path(name)


def checked_format(name: str) -> ModelFormat:
    path, found = source_file(name), find_format(Path(name))
    if not name:
        raise InputError(f"model.path is not set. Name {CHOICES}.")
    if path and not path.exists():
        hint = hub_hint(name, tuple(suffix for each in FORMATS for suffix in each.suffixes))
        raise InputError(f"{path} does not exist. Check the path of the model.{hint}")
    if found is None:
        raise InputError(
            conversion_advice(Path(name))
            or f"{path} is not a model that enginemill reads. Name {CHOICES}; "
            "export a model of any other framework to ONNX first."
        )
    if path and path.is_file() and is_lfs_pointer(path):
        raise InputError(f"{path} is a Git LFS pointer, not a model. Run `git lfs pull`.")
    return found
