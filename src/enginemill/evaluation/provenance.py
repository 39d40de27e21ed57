"""What every metrics file says of where its figures came from."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from enginemill.core.layout import weights_path
from enginemill.core.storage import file_sha256

if TYPE_CHECKING:
    from enginemill.backends.manifest import Manifest

GRAPH_HASH, SAMPLES_HASH, HOST = "graph sha256", "evaluation sha256", "host"
"""The facts that decide what a result may be set beside."""
MODEL_HASH = "source model sha256"
"""Of the exported model with its weights. Older files lack it."""
ENGINE_HASH = "engine sha256"


class Fact(Struct):
    name: str
    value: str


def provenance(manifest: "Manifest", more: Mapping[str, str]) -> list[Fact]:
    files = json.dumps(manifest.files, sort_keys=True).encode()
    versions = ", ".join(" ".join(pair) for pair in manifest.environment.versions.items())
    facts = {
        "versions": versions,
        GRAPH_HASH: manifest.graph_sha256,
        ENGINE_HASH: hashlib.sha256(files).hexdigest(),
        **more,
    }
    return [Fact(name, value) for name, value in facts.items()]


def source_sha256(model: Path) -> str:
    """The value of MODEL_HASH for an exported model."""
    hashes = [file_sha256(path) for path in (model, weights_path(model)) if path.is_file()]
    return hashlib.sha256("".join(hashes).encode()).hexdigest()
