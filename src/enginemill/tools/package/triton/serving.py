"""What one of Triton's backends needs in order to serve an engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from enginemill.backends.manifest import Manifest
from enginemill.tools.package.triton.tensors import Tensor, verified_sizes


@dataclass(frozen=True, kw_only=True)
class Serving:
    backend: str
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    write_files: Callable[[Path], object]
    """Puts the engine into a version's folder, under the names that the backend looks for."""
    notes: Sequence[str]
    """What the server must have, and where it will not run the engine as it was measured."""
    kind: str = "KIND_CPU"
    profiles: Sequence[str] = ()
    parameters: Mapping[str, str] = field(default_factory=dict)
    plugins: Sequence[str] = ()
    """Libraries that the server must load, by their paths in the version's folder."""
    server_options: Sequence[str] = ()
    never_batched: str = ""
    """Why this backend should merge no requests, whatever the model."""


def cpu_notes(manifest: Manifest) -> list[str]:
    """The checks that `load` makes for a CPU engine, and Triton does not."""
    notes = []
    integer = manifest.scheme.integer or manifest.details.get("integer_kernels")
    if integer and manifest.environment.capabilities["weight_bits"] == 8:
        notes.append(
            "This engine has 8-bit weights. On an x86 CPU without VNNI it gives wrong answers, "
            "and Triton does not check for that."
        )
    inputs, profiles = manifest.signature.inputs, manifest.profiles
    if any(None in verified_sizes(spec, profiles) for spec in inputs):
        verified = " or ".join(
            ";".join(f"{name}:{ends}" for name, ends in each.shapes.items()) for each in profiles
        )
        notes.append(
            f"Accuracy was checked for the shapes {verified}. Triton enforces only max_batch_size "
            "and the fixed sizes in dims, and runs any other shape unchecked."
        )
    return notes
