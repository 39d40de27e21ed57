"""Accuracy and latency of a graph, measured in the same way whichever tool wrote it."""

import os
import time
from collections import defaultdict

import numpy as np

from enginemill.backends.biased_matmul import write_biased_matmuls
from enginemill.backends.openvino.tuning import tuned_model
from enginemill.backends.tensorrt.preflight.check import preflight
from enginemill.core.telemetry import ALL_OFF
from enginemill.execution.session import CpuSession
from enginemill.graph.io.files import load_model, save_model


def evaluation_batches(workload, most=None):
    """Batches with their labels. Sentences of one length go together, without their padding."""
    with np.load(workload / "evaluation.npz") as file:
        arrays = dict(file)
    labels = arrays.pop("labels")
    groups = defaultdict(list)
    for index in range(len(labels[:most])):
        length = arrays["attention_mask"][index].sum() if "attention_mask" in arrays else None
        groups[length, 0 if length else index // 4].append(index)
    return [
        ({name: array[rows][:, :length] for name, array in arrays.items()}, labels[rows])
        for (length, _), rows in groups.items()
    ]


def logits(run, batches):
    return np.concatenate([run(inputs)["logits"] for inputs, _ in batches]).astype(np.float64)


def accuracy(reference, outputs, batches):
    """SQNR, and the points of labelled accuracy lost with their paired 95% interval."""
    labels = np.concatenate([labels for _, labels in batches])
    lost = 100.0 * (reference.argmax(1) == labels) - 100.0 * (outputs.argmax(1) == labels)
    return {
        "sqnr_db": 10 * np.log10(np.square(reference).sum() / np.square(reference - outputs).sum()),
        "accuracy": 100 * (outputs.argmax(1) == labels).mean(),
        "lost": lost.mean(),
        "lost_interval": 1.96 * lost.std(ddof=1) / np.sqrt(len(lost)),
    }


def preflight_errors(graph):
    return sum(found.severity == "error" for found in preflight(load_model(graph), "11.4"))


def runner(runtime, graph, inputs=None, ours=False):
    """A function from inputs to outputs, on one thread. Given `inputs`, it is for their shapes.

    With `ours`, the runtime gets the graph as our backend would hand it over.
    """
    if runtime == "onnxruntime":
        if ours and write_biased_matmuls(model := load_model(graph)):
            save_model(model, graph := graph.with_name("engine.onnx"))
        return CpuSession(graph, 1).run
    os.environ.update(ALL_OFF)
    import openvino

    core = openvino.Core()
    model = tuned_model(graph) if ours else core.read_model(graph)
    if inputs is not None:
        model.reshape({name: [-1, *array.shape[1:]] for name, array in inputs.items()})
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    return core.compile_model(model, "CPU", settings).create_infer_request().infer


def median_latencies_ms(runs, inputs, rounds):
    """Each takes its turn in every round, so a slow spell of the machine falls on all alike."""
    times = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            run(inputs)
            for _ in range(3):
                start = time.perf_counter()
                run(inputs)
                times[name].append(time.perf_counter() - start)
    return {name: 1000 * float(np.median(values)) for name, values in times.items()}
