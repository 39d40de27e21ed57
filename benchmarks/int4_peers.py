"""INT4 beside the 4-bit quantizers of ONNX Runtime, NNCF and NVIDIA Model Optimizer.

    uv run python benchmarks/int4_peers.py DATA WORK [--models NAME ...] [--tools NAME ...]

DATA and WORK are as for compare_peers.py. Every tool gets the same samples and the same graph: the
model up to its last LayerNorm, with each Gemm as a MatMul, since not all of them take a Gemm. So
all quantize the same layers, in blocks of 128, and the head stays in float. A peer's result is
kept in WORK and reused. Nothing of enginemill's computes the KL divergence.
"""

import argparse
import json
import os
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from compare_peers import HERE, QUIET, show
from peers.environments import python_for
from scipy.special import log_softmax
from verdict_cases import models

# A tool, its setting and its environment. The others are compared with the first. ONNX Runtime's
# GPTQ and HQQ need PyTorch, which Model Optimizer's has.
RUNS = [
    ("enginemill", "positive", "enginemill"),
    ("enginemill", "default", "enginemill"),
    ("enginemill", "nearest", "enginemill"),
    ("onnxruntime", "gptq+zero_point", "modelopt"),
    ("onnxruntime", "k_quant+zero_point", "onnxruntime"),
    ("onnxruntime", "hqq+zero_point", "modelopt"),
    ("nncf", "awq+scale_estimation+gptq+zero_point", "nncf"),
    ("modelopt", "awq_full", "modelopt"),
    ("modelopt", "awq_full+zero_point", "modelopt"),
]


def as_matmuls(model):
    """Each Gemm of the body, none of which transposes or scales, becomes a MatMul and an Add."""
    nodes = []
    for node in model.graph.node:
        if node.op_type != "Gemm":
            nodes.append(node)
            continue
        given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        assert all(value == (name in ("alpha", "beta")) for name, value in given.items())
        product = f"{node.name}/product"
        nodes.append(onnx.helper.make_node("MatMul", node.input[:2], [product], node.name))
        nodes.append(
            onnx.helper.make_node("Add", [product, node.input[2]], node.output, f"{node.name}/Add")
        )
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def prepare(workload, folder):
    """Write the body, the head and the samples, as peers/harness.py expects them."""
    folder.mkdir(parents=True, exist_ok=True)
    model = onnx.shape_inference.infer_shapes(onnx.load(workload.model))
    hidden = [node for node in model.graph.node if node.op_type == "LayerNormalization"][-1].output
    inputs = [value.name for value in model.graph.input]
    parts = onnx.utils.Extractor(model)
    onnx.save(as_matmuls(parts.extract_model(inputs, hidden)), folder / f"{folder.name}.onnx")
    onnx.save(parts.extract_model([*inputs, *hidden], ["logits"]), folder / "head.onnx")
    for split in models.SPLITS:
        arrays = {name: getattr(workload, split)[name] for name in inputs}
        np.savez(folder / f"{split}.npz", **arrays)


def batches_of(folder):
    """Sentences of one length go together, without their padding."""
    with np.load(folder / "evaluation.npz") as file:
        arrays = dict(file)
    groups = defaultdict(list)
    for index, mask in enumerate(arrays.get("attention_mask", np.ones_like(arrays["input_ids"]))):
        groups[mask.sum()].append(index)
    return [{k: a[rows, :length] for k, a in arrays.items()} for length, rows in groups.items()]


def on_onnxruntime(graph):
    """A function from inputs to the first output, and how many layers have 4-bit weights."""
    import onnxruntime

    model = onnx.load(graph)
    for node in model.graph.node:
        # No tool is charged for a kernel that rounds activations.
        for each in node.attribute:
            if each.name == "accuracy_level":
                each.i = 1
    layers = sum(node.op_type in ("DequantizeLinear", "MatMulNBits") for node in model.graph.node)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return (lambda inputs: session.run(None, inputs)[0]), layers


def on_openvino(graph):
    import openvino

    core = openvino.Core()
    model = core.read_model(graph)
    constants = [node for node in model.get_ops() if node.get_type_name() == "Constant"]
    # A zero point has one number for each block.
    layers = sum(c.get_element_type().bitwidth == 4 and 128 in c.shape for c in constants)
    exact = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    compiled = core.compile_model(model, "CPU", exact | {"INFERENCE_NUM_THREADS": 1})
    return (lambda inputs: compiled(inputs)[0]), layers


class Judge:
    def __init__(self, folder):
        self.batches, self.head = batches_of(folder), on_onnxruntime(folder / "head.onnx")[0]
        self.hidden = onnx.load(folder / "head.onnx").graph.input[-1].name
        self.source = self.log_probabilities(on_onnxruntime(folder / f"{folder.name}.onnx")[0])

    def log_probabilities(self, body):
        logits = (self.head(inputs | {self.hidden: body(inputs)}) for inputs in self.batches)
        return [log_softmax(each.astype(np.float64), axis=-1) for each in logits]

    def divergences(self, body):
        """Each sample's KL divergence from the source, in nats, averaged over its positions."""
        pairs = zip(self.source, self.log_probabilities(body), strict=True)
        each = ((np.exp(p) * (p - q)).sum(axis=-1) for p, q in pairs)
        return np.concatenate([values.reshape(len(values), -1).mean(axis=1) for values in each])


def measure(tool, setting, environment, folder, work, judge):
    out = folder / f"{tool}-{setting}"
    graph, kept = out / "graph.onnx", out / "result.json"
    if tool == "enginemill" or not graph.with_suffix(".json").exists():
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        python = python_for(environment, work / "environments")
        command = [python, HERE / "peers" / f"int4_with_{tool}.py", folder, graph, setting]
        with (out / "log.txt").open("w") as log:
            subprocess.run(command, stdout=log, stderr=log, check=True)
    if not kept.exists():
        xml = graph.with_suffix(".xml")
        body, layers = on_openvino(xml) if xml.exists() else on_onnxruntime(graph)
        found = {"layers": layers, "divergences": judge.divergences(body).tolist()}
        kept.write_text(json.dumps(found | json.loads(graph.with_suffix(".json").read_text())))
    return json.loads(kept.read_text())


def compare(name, data, work, tools):
    folder = work / "int4" / name
    if not (folder / "evaluation.npz").exists():
        prepare(getattr(models, name)(data, work), folder)
    judge, rows, ours = Judge(folder), {}, None
    for tool, setting, environment in (run for run in RUNS if {run[0], ":".join(run[:2])} & tools):
        result = measure(tool, setting, environment, folder, work, judge)
        divergences = 1000 * np.array(result.pop("divergences"))
        ours = divergences if (tool, setting) == RUNS[0][:2] else ours
        row = {"millinats": divergences.mean()}
        if ours is not None:
            excess = divergences - ours
            row["over_ours"] = excess.mean()
            row["interval"] = 1.96 * excess.std(ddof=1) / np.sqrt(len(excess))
        rows[f"{tool} {setting}"] = row | result
    show(f"{name}: KL divergence on {len(divergences)} samples, with paired 95% intervals", rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--models", nargs="+", default=["distilgpt2", "distilbert"])
    tools = [run[0] for run in RUNS]
    parser.add_argument("--tools", nargs="+", default=tools, metavar="TOOL[:SETTING]")
    arguments = parser.parse_args()
    os.environ.update(QUIET)
    for name in arguments.models:
        compare(name, arguments.data, arguments.work.resolve(), set(arguments.tools))


if __name__ == "__main__":
    main()
