"""Files that hold a model which we do not read, each with the way to one that we do."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

_FUNCTION = """Write a function that builds the model, in model.py beside it, and name \
model.py:build:

    def build():
        model = MyModel()
        model.load_state_dict({load})
        return model, torch.randn(1, 3, 224, 224)  # example inputs
"""
_PROGRAM = """
If you have the module in Python already, save it as a .pt2 and name that:

    torch.export.save(torch.export.export(model.eval(), inputs), "model.pt2")"""
TORCHSCRIPT_ADVICE = """PyTorch exports it only with its older exporter. Run this, and name \
model.onnx:

    torch.onnx.export(torch.jit.load("model.pt"), inputs, "model.onnx", dynamo=False)"""
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?")
_PICKLES = (".pt", ".pth", ".ckpt", ".bin", ".pkl")
WEIGHT_SUFFIXES = (*_PICKLES, ".safetensors", ".npz", ".npy")


def conversion_advice(path: Path) -> str | None:
    """Why a file is not read, and the lines that convert it. Nothing in it is unpickled."""
    suffix, name = path.suffix.lower(), f'"{path.name}"'
    if suffix == ".py":
        return f"{path} is a script. Name the function that builds the model, as in {path}:build."
    if suffix == ".tflite":
        return (
            f"{path} is a TensorFlow Lite model. Name the model that it was made from, or convert "
            f"it and name model.onnx:\n\n    python -m tf2onnx.convert --tflite {name} "
            "--output model.onnx"
        )
    if (suffix in (".safetensors", ".bin")) and path.with_name("config.json").is_file():
        return (
            f"{path} is only the weights of a Hugging Face model. Name its folder, {path.parent}."
        )
    if suffix == ".safetensors":
        load = f"safetensors.torch.load_file({name})"
        return f"{path} holds weights but no network. {_FUNCTION.format(load=load)}".rstrip()
    if _holds(path, "constants.pkl"):
        return f"{path} is TorchScript. " + TORCHSCRIPT_ADVICE.replace('"model.pt"', name)
    if _holds(path, "models/model.json"):
        return f"{path} is an exported program. Rename it to end in .pt2."
    if suffix in _PICKLES or path.name.endswith(".pth.tar"):
        load = f'torch.load({name}, "cpu", weights_only=True)'
        return (
            f"{path} is a pickle, which can run code as it loads, and needs the model's classes. "
            f"{_FUNCTION.format(load=load)}{_PROGRAM}"
        )
    return None


def is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(16) == b"version https://"


def hub_hint(name: str, suffixes: tuple[str, ...]) -> str:
    """For a path that does not exist. One that ends as a model's file does is only mistyped."""
    path = Path(name)
    mistyped = path.suffix.lower() in (*suffixes, *WEIGHT_SUFFIXES, ".py", ".tflite")
    if mistyped or not _HUB_NAME.fullmatch(path.as_posix()):
        return ""
    return f" If it is a model on the Hugging Face Hub, write hf:{path.as_posix()}."


def _holds(path: Path, entry: str) -> bool:
    with suppress(zipfile.BadZipFile, OSError), zipfile.ZipFile(path) as archive:
        return any(name.partition("/")[2] == entry for name in archive.namelist())
    return False
