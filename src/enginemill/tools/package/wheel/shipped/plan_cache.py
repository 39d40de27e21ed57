"""For a wheel that holds a graph: building the plan with this machine's TensorRT, and keeping it.

A kept plan is named after a hash of what it was built from and for, and a hash of itself.
"""

import hashlib
import json
import logging
import tempfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from enginemill.backends.manifest import Environment, Manifest
from enginemill.backends.protocol import BuildRequest, Runner
from enginemill.backends.tensorrt.cache_folder import cache_folder
from enginemill.backends.tensorrt.gpus import require_gpu
from enginemill.backends.tensorrt.loading import PLAN, device_for, environment_of, open_plan
from enginemill.core.errors import InputError
from enginemill.core.settings.build import BuildSettings
from enginemill.core.settings.tensorrt import TensorRTSettings
from enginemill.core.storage import file_sha256

if TYPE_CHECKING:
    from enginemill.backends.tensorrt.device import Device

_log = logging.getLogger(__name__)


def check(manifest: Manifest) -> None:
    device = device_for(manifest)
    require_gpu(manifest.scheme, device.name, device.compute_capability, "a newer GPU")


def open_runner(folder: Path, manifest: Manifest) -> Runner:
    device = device_for(manifest)
    here = environment_of(device)
    key, plans = _key(manifest, here), cache_folder() / "plans"
    unusable = []
    for kept in sorted(plans.glob(f"{key}-*.plan")):
        try:
            if kept.name != _name(key, kept):
                raise InputError("It is damaged, or it is the plan of another engine.")
            return open_plan(device, kept, manifest)
        except (InputError, OSError) as error:
            _log.warning("%s cannot be used, so the plan is built again. %s", kept, error)
            unusable.append(kept)
    _log.warning(
        "Building the plan for %s with TensorRT %s. This happens once, and can take minutes.",
        device.name,
        here.versions["tensorrt"],
    )
    with device.active():
        plan = build_plan(folder, manifest)
    try:
        kept = _keep(plan, plans, key)
    except OSError as error:
        return _open_unkept(device, plan, manifest, error)
    for old in set(unusable) - {kept}:
        with suppress(OSError):
            old.unlink()
    _log.info("The plan is kept as %s.", kept)
    return open_plan(device, kept, manifest)


def build_plan(folder: Path, manifest: Manifest) -> bytes:
    """As the tensorrt backend builds it: strongly typed, with the same profiles and settings."""
    from enginemill.backends.tensorrt.builder import Build

    request = BuildRequest(
        folder / manifest.details["graph"],
        manifest.scheme,
        manifest.signature,
        manifest.profiles,
        BuildSettings(tensorrt=TensorRTSettings(**manifest.settings["tensorrt"])),
    )
    return bytes(Build(request, strongly_typed=True).run())


def _key(manifest: Manifest, here: Environment) -> str:
    what = [manifest.files, manifest.settings["tensorrt"], list(map(asdict, manifest.profiles))]
    where = [here.versions["tensorrt"], here.device, here.capabilities]
    return _digest(json.dumps([what, where], sort_keys=True))


def _name(key: str, plan: Path) -> str:
    return f"{key}-{_digest(key + file_sha256(plan))}.plan"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _keep(plan: bytes, plans: Path, key: str) -> Path:
    # A server's workers may all be building it, so each writes in a folder of its own.
    plans.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=plans, prefix=".partial-") as scratch:
        partial = Path(scratch, PLAN)
        partial.write_bytes(plan)
        return partial.replace(plans / _name(key, partial))


def _open_unkept(device: "Device", plan: bytes, manifest: Manifest, error: OSError) -> Runner:
    _log.warning(
        "The plan cannot be kept (%s), so the next load builds it again. Set XDG_CACHE_HOME to a "
        "folder that can be written.",
        error,
    )
    with tempfile.TemporaryDirectory(prefix="enginemill-") as scratch:
        Path(scratch, PLAN).write_bytes(plan)
        return open_plan(device, Path(scratch, PLAN), manifest)
