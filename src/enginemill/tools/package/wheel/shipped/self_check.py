"""`python -m NAME`: does the engine compute on this machine what it did when it was packaged?"""

import argparse
import io
import logging
import platform
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from enginemill.backends.cpu import processor_name
from enginemill.backends.loaded import Engine
from enginemill.backends.manifest import Manifest
from enginemill.core.errors import NO_BUG, InputError, told
from enginemill.core.signature import Array, Arrays
from enginemill.core.text import printable, printable_lines
from enginemill.tools.package.wheel.shipped.bundle import SAMPLES, Bundle, Expectation, Sample
from enginemill.tools.package.wheel.shipped.loading import advice_for_a_wheel
from enginemill.tools.package.wheel.shipped.scores import score

PASSED, FAILED, CANNOT_RUN = 0, 1, 2
_WARM_UP_RUNS, _LEAST_RUNS, _MOST_RUNS, _TIMING_S = 3, 5, 200, 2.0


def main(root: Path, load: Callable[[], Engine], argv: Sequence[str] | None = None) -> int:
    argparse.ArgumentParser(
        prog=f"python -m {root.name}",
        description="Run the bundled samples, and print provenance, accuracy and latency.",
        epilog="Exit status: 0 passed, 1 the outputs are too far off, 2 the check cannot run.",
    ).parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    logging.basicConfig(format="%(message)s")
    logging.getLogger(root.name).setLevel(logging.INFO)
    try:
        with advice_for_a_wheel():
            bundle = Bundle.read(root / SAMPLES)
        _say(*bundle.provenance, "", *bundle.about)
        with load() as engine:
            return _check(engine, bundle)
    except NO_BUG as error:
        print(printable_lines(f"error: {told(error)}"), file=sys.stderr)
    except Exception:
        # Python's own status for this is 1, which would say that the outputs were wrong.
        traceback.print_exc()
    return CANNOT_RUN


def _check(engine: Engine, bundle: Bundle) -> int:
    _say(f"Running on: {_machine(engine.manifest)}")
    outputs = [engine.run(sample.inputs) for sample in bundle.samples]
    verdicts = []
    for each in bundle.expectations:
        passed, text = _judge(each, bundle.samples, [found[each.output] for found in outputs])
        verdicts.append(passed)
        _say(f"Accuracy of '{each.output}': {text}")
    if bundle.samples:
        _say(_latency(engine, bundle.samples[0].inputs))
    if False in verdicts:
        _say(
            "FAILED: the outputs here are too far off, so do not use the engine in this "
            "environment. If the runtime is not the version that built it, try that version."
        )
        return FAILED
    if True not in verdicts:
        raise InputError("The engine loads, but the wheel holds nothing to check its outputs with.")
    _say("PASSED: the outputs here are within the limits that were set when it was packaged.")
    if not bundle.within_budget:
        _say("But the engine itself did not pass its budget: it was packaged with --allow-missed.")
    return PASSED


def _judge(
    expectation: Expectation, samples: Sequence[Sample], found: Sequence[Array]
) -> tuple[bool | None, str]:
    name, parts, passed = expectation.output, [], None
    sides = {
        "the source": [sample.source[name] for sample in samples if name in sample.source],
        "the packaged engine": [each.packaged[name] for each in samples if name in each.packaged],
    }
    for (side, expected), is_source in zip(sides.items(), (True, False), strict=True):
        if not expected:
            continue
        result = score(expected, found)
        notes = []
        if is_source and expectation.packaged is not None:
            notes.append(f"{_figure(expectation.packaged, result.exact)} when packaged")
        if (limit := expectation.limit) is not None and is_source == expectation.against_source:
            notes.append(f"limit {_figure(limit, result.exact)}")
            close = result.value is not None and result.value >= limit
            passed = close and result.samples >= expectation.least_samples
        if differing := len(expected) - result.samples:
            notes.append(f"another shape in {differing} of {len(expected)} batches")
        measure = "agreement" if result.exact else "SQNR"
        figure = "unknown" if result.value is None else _figure(result.value, result.exact)
        parts.append(f"{measure} {figure} against {side}" + f" ({', '.join(notes)})" * bool(notes))
    outcome = {True: "ok", False: "TOO FAR OFF", None: "these samples cannot check it"}[passed]
    return passed, ", ".join([*parts, outcome])


def _figure(value: float, exact: bool) -> str:
    return f"{value:.1%}" if exact else f"{value:.1f} dB"


def _latency(engine: Engine, inputs: Arrays) -> str:
    timer = engine.runner.timer(inputs)
    assert timer, "a wheel holds no emulation"
    for _ in range(_WARM_UP_RUNS):
        timer()
    times_ms: list[float] = []
    end = time.monotonic() + _TIMING_S
    while len(times_ms) < _LEAST_RUNS or (len(times_ms) < _MOST_RUNS and time.monotonic() < end):
        times_ms.append(timer().latency_ms)
    shapes = ";".join(f"{name}:{','.join(map(str, a.shape))}" for name, a in inputs.items())
    median = statistics.median(times_ms)
    return f"Latency: {median:.3f} ms, the median of {len(times_ms)} runs at {shapes}"


def _machine(manifest: Manifest) -> str:
    """Of an engine that is loaded, and so has imported its runtime."""
    runtime = "tensorrt" if manifest.backend == "emulated" else manifest.backend
    release = sys.modules[runtime.replace("-", "_")].__version__.partition("-")[0]
    built = manifest.environment.versions.get(runtime, release)
    words = [f"{runtime} {release}" + f" (built with {built})" * (built != release)]
    words.append(f"Python {platform.python_version()}")
    return ", ".join(words if runtime.startswith("tensorrt") else [*words, processor_name()])


def _say(*lines: str) -> None:
    print("\n".join(map(printable, lines)))
