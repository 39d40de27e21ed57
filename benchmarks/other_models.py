"""The default INT8 settings beside plain MSE ranges, on any workloads.

    uv run python benchmarks/other_models.py WORKLOAD... [--samples N]

Each WORKLOAD is a folder as workloads.py writes them. Graphs are built for `emulated`.
"""

import argparse
import json
import tempfile
from pathlib import Path

import enginemill
from enginemill.core.layout import Layout
from enginemill.core.settings.calibration import CalibrationSettings
from enginemill.core.settings.root import Settings
from enginemill.stages import build, calibrate, compare, convert

PLAIN = CalibrationSettings("mse", smoothing=False, bias_correction=False, rounding=False)


def show(label, layout):
    accuracy = json.loads(layout.accuracy.read_text())
    fraction = json.loads(layout.conversion.read_text())["int8_weight_fraction"]
    print(f"  {label}: {accuracy['sqnr_db']:.1f} dB, {fraction:.1%} of weights in INT8", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="+", type=Path)
    parser.add_argument("--samples", type=int, default=64, help="how many to evaluate on")
    arguments = parser.parse_args()
    for workload in arguments.workloads:
        print(workload.name)
        with tempfile.TemporaryDirectory() as out:
            result = enginemill.verify(
                workload / f"{workload.name}.onnx",
                precision=["fp16", "int8"],
                backend="emulated",
                calibration_data=workload / "calibration.npz",
                eval_data=workload / "evaluation.npz",
                overrides=[
                    "data.calibration.batch_size=1",
                    "data.evaluation.batch_size=1",
                    f"data.evaluation.batches={arguments.samples}",
                ],
                out=out,
            )
            if result.status == 2:
                print("  " + next(outcome.error for outcome in result.outcomes if outcome.error))
                continue
            layout = Layout(Path(out), workload.name, "int8")
            show("FP16", layout.at("fp16"))
            show("INT8, defaults", layout)
            for stage in (calibrate, convert, build, compare):
                stage.run(layout, Settings("int8", "emulated", calibration=PLAIN))
            show("INT8, plain MSE ranges", layout)


if __name__ == "__main__":
    main()
