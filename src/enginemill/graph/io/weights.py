"""The weights file that goes with an ONNX model too large for one file."""

import hashlib
import shutil
from pathlib import Path

from enginemill.core.layout import weights_path
from enginemill.core.storage import file_sha256

# Runtimes need to see small constants, such as shapes and axes, before they load any weights.
EXTERNAL_FROM_BYTES = 1024


def copy_model(path: Path, folder: Path) -> Path:
    """Copy a model that we saved, with its weights, into a folder."""
    for file in model_files(path):
        shutil.copyfile(file, folder / file.name)
    return folder / path.name


def model_sha256(path: Path) -> str:
    """The file's own hash, or for a model in two files a hash of both."""
    hashes = [file_sha256(file) for file in model_files(path)]
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()


def model_files(path: Path) -> list[Path]:
    # DVC needs the weights file always, so a model that has none gets a short note in its place.
    weights = weights_path(path)
    real = weights.is_file() and weights.stat().st_size >= EXTERNAL_FROM_BYTES
    return [path, weights] if real else [path]
