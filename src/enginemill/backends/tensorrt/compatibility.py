"""Whether a plan can load here. TensorRT offers no such check short of deserializing it."""

import re

from enginemill.backends.manifest import Environment, Manifest
from enginemill.core.errors import InputError

_REBUILD = "Build it here, with `dvc repro` or the trtexec command in its manifest"


def check_compatible(manifest: Manifest, here: Environment) -> None:
    built, settings = manifest.environment, manifest.settings["tensorrt"]
    if (platform := built.capabilities["platform"]) != here.capabilities["platform"]:
        raise InputError(
            f"The engine was built on {platform}, and this is {here.capabilities['platform']}. "
            f"{_REBUILD}."
        )

    old, new = built.versions["tensorrt"], here.versions["tensorrt"]
    then, now = _numbers(old), _numbers(new)
    if now != then and not (
        settings["version_compatible"] and now > then and now[0] <= then[0] + 1
    ):
        raise InputError(
            f"The engine was built by TensorRT {old}, and {new} is installed. {_REBUILD}, or "
            f"install {old}. build.tensorrt.version_compatible=true lets later versions load it."
        )

    capability = here.capabilities["compute_capability"]
    same_capability = capability == built.capabilities["compute_capability"]
    fits = {
        "none": same_capability and here.device == built.device,
        "same_compute_capability": same_capability,
        "ampere_plus": float(capability) >= 8,
    }
    if not fits[settings["hardware_compatibility"]]:
        raise InputError(
            f"The engine was built for {built.device} (compute capability "
            f"{built.capabilities['compute_capability']}), and this is {here.device} "
            f"({capability}). {_REBUILD}. build.tensorrt.hardware_compatibility widens the "
            "GPUs that can load it."
        )


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)))
