"""The record kept beside every engine, which is checked before the engine is loaded."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from enginemill.core.errors import InputError
from enginemill.core.layout import MANIFEST
from enginemill.core.schemes import Scheme, scheme_named
from enginemill.core.shapes.profile import Profile
from enginemill.core.signature import Signature
from enginemill.core.storage import REMAKE, read_json, write_json

FORMAT_VERSION = 1
EMULATED_DEVICE, NO_DEVICE = "CPU, emulating TensorRT", "no GPU"
CHOSEN_BY = "chosen_by"


@dataclass(frozen=True)
class Environment:
    device: str
    versions: Mapping[str, str]
    capabilities: Mapping[str, Any]
    """Whatever else about the device decides how an engine is built, or where it loads."""

    @property
    def gives_timings(self) -> bool:
        return self.device not in (EMULATED_DEVICE, NO_DEVICE)


@dataclass(frozen=True)
class Manifest:
    backend: str
    precision: str
    environment: Environment
    signature: Signature
    profiles: tuple[Profile, ...]
    settings: Mapping[str, Any]
    """The `build` settings."""
    graph_sha256: str
    files: Mapping[str, str]
    """The SHA-256 of each of the engine's files."""
    size_bytes: int
    details: Mapping[str, Any]
    """What the backend chose to record."""

    @property
    def scheme(self) -> Scheme:
        return scheme_named(self.precision, "The engine's precision")

    @property
    def asked(self) -> Scheme:
        """The precision whose budget holds. Its search may have chosen another for the engine."""
        return scheme_named(self.details.get(CHOSEN_BY, self.precision), "The engine's precision")

    def write(self, folder: Path) -> None:
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        write_json(folder / MANIFEST, {**content, "manifest_sha256": _digest(content)})

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST
        if not path.is_file():
            raise InputError(
                f"{folder} is not an engine: it has no {MANIFEST}. Name a folder such as "
                "artifacts/<model>/<variant>/engine, after `dvc repro` or `dvc pull`."
            )
        content = read_json(path, FORMAT_VERSION)
        if content.pop("manifest_sha256", None) != _digest(content):
            raise InputError(f"{path} was altered: it does not have its own hash. {REMAKE}")
        del content["format_version"]
        content["environment"] = Environment(**content["environment"])
        content["signature"] = Signature.from_json(content["signature"])
        content["profiles"] = tuple(map(Profile.from_json, content["profiles"]))
        return cls(**content)


def _digest(content: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
