"""Settings that only TensorRT, and the preflight for it, read."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from enginemill.core.errors import InputError
from enginemill.core.settings.choices import check_between, check_choice

OLDEST_RELEASE = (10, 3)
HARDWARE_LEVELS = ("none", "ampere_plus", "same_compute_capability")


def parse_release(version: str) -> tuple[int, int]:
    """The major and minor numbers of a TensorRT version that we support."""
    match = re.match(r"(\d+)(?:\.(\d+)|$)", version)
    release = (int(match[1]), int(match[2] or 0)) if match else (0, 0)
    if release < OLDEST_RELEASE:
        raise InputError(
            f"TensorRT '{version}' is not supported. Use a release from 10.3 on. With "
            "`dvc exp run -S`, put it in quotes: DVC reads 10.10 as the number 10.1."
        )
    return release


def parse_capability(given: str) -> str:
    """A compute capability such as '8.9', however NVIDIA's tools spell it: 8.9, 89 or sm_89."""
    match = re.fullmatch(r"(?:sm_?)?([5-9]|1\d)(?:\.?(\d))?", str(given).strip().lower())
    if not match:
        raise InputError(
            f"build.tensorrt.compute_capabilities has '{given}'. Write each as 8.9 or 12.0; "
            "`nvidia-smi --query-gpu=compute_cap --format=csv` shows a GPU's."
        )
    return f"{match[1]}.{match[2] or 0}"


@dataclass
class TensorRTSettings:
    version: str = "11.4"
    """The release that preflight checks against where TensorRT is not installed."""
    preflight: bool = True
    """Off, a real build leaves every decision to TensorRT's own parser."""
    device: int = 0
    workspace_mib: int | None = None
    """Scratch memory that layers may use. None leaves TensorRT's default, the whole device."""
    optimization_level: int = 3
    tf32: bool = False
    version_compatible: bool = False
    hardware_compatibility: str = "none"
    plugins: list[str] = field(default_factory=list)
    """Plugin libraries. They are copied into the engine's folder, and loaded with it."""
    cuda_graphs: bool = True
    compute_capabilities: list[str] = field(default_factory=list)
    """The GPUs that a tensorrt-rtx plan is for. With none, Ampere and later."""

    def __post_init__(self) -> None:
        parse_release(self.version)
        for capability in self.compute_capabilities:
            parse_capability(capability)
        check_between("build.tensorrt.device", self.device, 0)
        if self.workspace_mib is not None:
            check_between("build.tensorrt.workspace_mib", self.workspace_mib, 1)
        check_between("build.tensorrt.optimization_level", self.optimization_level, 0, 5)
        check_choice(
            "build.tensorrt.hardware_compatibility", self.hardware_compatibility, HARDWARE_LEVELS
        )

    def plugin_paths(self) -> list[Path]:
        paths = [Path(name).absolute() for name in self.plugins]
        for name, path in zip(self.plugins, paths, strict=True):
            if not path.is_file():
                raise InputError(f"build.tensorrt.plugins lists {name}, which is not a file.")
        if len({path.name for path in paths}) < len(paths):
            raise InputError("build.tensorrt.plugins lists two files of one name. Rename one.")
        return paths
