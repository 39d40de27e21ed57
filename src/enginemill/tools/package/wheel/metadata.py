"""What pip and a package index read about a wheel: METADATA and WHEEL."""

from collections.abc import Sequence

from packaging.version import Version

from enginemill.core.signature import Signature
from enginemill.core.text import printable
from enginemill.tools.package.provenance import PROVENANCE, Provenance
from enginemill.tools.package.wheel.archive import TAG
from enginemill.tools.package.wheel.runtimes import Runtime


def dist_info(
    name: str,
    version: Version,
    runtime: Runtime,
    oldest_python: str,
    provenance: Provenance,
    usage: Sequence[str],
) -> dict[str, bytes]:
    fields = [
        "Metadata-Version: 2.1",
        f"Name: {name}",
        f"Version: {version}",
        f"Summary: An inference engine. {provenance.lines()[0]}",
        f"Requires-Python: >={oldest_python}",
        *(f"Requires-Dist: {requirement}" for requirement in runtime.requires),
    ]
    for extra, requirements in runtime.extras.items():
        fields.append(f"Provides-Extra: {extra}")
        fields += [f'Requires-Dist: {each}; extra == "{extra}"' for each in requirements]
    # Plain text, so that no name of the user's is taken for markup.
    fields.append("Description-Content-Type: text/plain; charset=UTF-8")
    description = [*provenance.lines(), f"The full record is {name}/{PROVENANCE}.", "", *usage]
    wheel = [
        "Wheel-Version: 1.0",
        f"Generator: enginemill {provenance.enginemill}",
        "Root-Is-Purelib: true",
        f"Tag: {TAG}",
    ]
    return {"METADATA": _text([*fields, "", *description]), "WHEEL": _text(wheel)}


def usage(name: str, signature: Signature) -> list[str]:
    inputs = ", ".join(f"{spec.name!r}: ..." for spec in signature.inputs)
    return [
        f"Check it: python -m {name}",
        f"Run it: import {name}; outputs = {name}.load().run({{{inputs}}})",
    ]


def _text(lines: Sequence[str]) -> bytes:
    return "".join(f"{printable(line)}\n" for line in lines).encode()
