"""Puts an engine, its code, its samples and its provenance together as one wheel."""

import hashlib
import json
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from enginemill.core.records import write_record
from enginemill.core.storage import folder_hashes
from enginemill.tools.package.provenance import PROVENANCE, Provenance
from enginemill.tools.package.shipment import Shipment
from enginemill.tools.package.wheel.archive import write_archive
from enginemill.tools.package.wheel.metadata import dist_info, usage
from enginemill.tools.package.wheel.modules import python_files
from enginemill.tools.package.wheel.payload import engine_files, oldest_python
from enginemill.tools.package.wheel.runtimes import Runtime, runtime_for
from enginemill.tools.package.wheel.samples import bundle_for
from enginemill.tools.package.wheel.shipped.bundle import SAMPLES
from enginemill.tools.package.wheel.shipped.loading import ENGINE


@dataclass(frozen=True)
class Wheel:
    path: Path
    runtime: Runtime
    samples: str
    """A sentence on which samples it holds."""


def write_wheel(
    shipment: Shipment,
    provenance: Provenance,
    out: Path,
    name: str,
    version: Version | None = None,
    *,
    real_samples: bool = False,
) -> Wheel:
    """With no `version`, it gets one that differs whenever its contents do."""
    manifest, engine = engine_files(shipment)
    runtime = runtime_for(manifest)
    bundle = bundle_for(shipment, real=real_samples)
    bundle = replace(bundle, provenance=provenance.lines(), within_budget=shipment.passed)
    code = python_files(name, runtime.loader)
    with tempfile.TemporaryDirectory(prefix="enginemill-") as scratch:
        records = Path(scratch)
        manifest.write(records / ENGINE)
        bundle.write(records / SAMPLES)
        write_record(records / PROVENANCE, provenance)
        hashes = folder_hashes(records)
        contents: dict[str, Path | bytes] = {
            **code,
            **{path: records / path for path in hashes},
            **{f"{ENGINE}/{path}": file for path, file in engine.items()},
        }
        # The manifest is among the records, and holds the hashes of the engine's files.
        digest = hashlib.sha256(json.dumps(hashes, sort_keys=True).encode())
        digest.update(b"".join(code[path] for path in sorted(code)))
        # The letter keeps a digest of digits alone from being read as a number.
        version = version or Version(f"0+{manifest.precision}.h{digest.hexdigest()[:12]}")
        instructions = [*filter(None, [runtime.note]), *usage(name, manifest.signature)]
        info = dist_info(name, version, runtime, oldest_python(shipment), provenance, instructions)
        files = {f"{name}/{path}": content for path, content in contents.items()}
        return Wheel(write_archive(out, name, version, files, info), runtime, bundle.about[0])
