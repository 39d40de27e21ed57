"""Tiny engines, packaging them through the command, and what their own files say they take."""

import io
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock

import onnx
import onnxruntime

import enginemill
from enginemill.cli.main import main
from enginemill.stages.worker import Worker
from tests.workbench import graph, normal

QUICK = [
    *("benchmark.warmup_s=0", "benchmark.duration_s=0"),
    *("data.calibration.batches=2", "data.evaluation.batches=2"),
]
DENSE = "(float[N,8] x) => (float[N,4] y) { h = MatMul(x, w) y = Tanh(h) }"
ODD_NAMES = {"x": 'in "put" \\n}', "y": "größe\t出力"}


def build(folder, text=DENSE, *overrides, seed=0, names=None, status=0, **options):
    """The engine that `verify --out` makes of a model named `tiny`, whose weights are `w`."""
    model = graph(text, opset=19, **({"w": normal(8, 4, seed=seed)} if ", w)" in text else {}))
    for old, new in (names or {}).items():
        for value in (*model.graph.input, *model.graph.output):
            value.name = new if value.name == old else value.name
        for node in model.graph.node:
            for listed in (node.input, node.output):
                listed[:] = [new if name == old else name for name in listed]
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "tiny.onnx")
    options = {"backend": "onnxruntime", "precision": "fp32", **options}
    # In this process, which is faster, and has whatever the test has put in place.
    with mock.patch.object(Worker, "call", lambda _, stage, activity: stage()):
        done = enginemill.verify(
            folder / "tiny.onnx", out=folder / "out", overrides=[*QUICK, *overrides], **options
        )
    assert done.status == status, [outcome.error for outcome in done.outcomes]
    return folder / "out/artifacts/tiny" / options["precision"] / "engine"


def package(engine, repository, *words, status=0):
    """What the command prints, errors included."""
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
        found = main(["package", str(engine), "--format=triton", f"--out={repository}", *words])
    assert found == status, printed.getvalue()
    return printed.getvalue()


def onnx_tensors(path):
    """The inputs and the outputs, each as a type and a shape by name, as a session has them."""
    session = onnxruntime.InferenceSession(path)
    types = {"float": "FP32", "float16": "FP16", "double": "FP64"}

    def described(tensor):
        kind = tensor.type.removeprefix("tensor(").removesuffix(")")
        shape = [size if isinstance(size, int) else -1 for size in tensor.shape]
        return f"TYPE_{types.get(kind, kind.upper())}", shape

    sides = session.get_inputs(), session.get_outputs()
    return [{tensor.name: described(tensor) for tensor in side} for side in sides]


def openvino_tensors(path):
    """The same for a model.xml. Triton's backend knows each tensor by `any_name` alone."""
    import openvino

    model = openvino.Core().read_model(path)
    types = {"f32": "FP32", "f16": "FP16", "i32": "INT32", "i64": "INT64", "boolean": "BOOL"}

    def allowed(size):
        if size.is_static or size.max_length < 0:
            return size.max_length
        # What the backend takes for a dynamic axis with an upper bound.
        return range(size.min_length + 1, size.max_length)

    def described(port):
        shape = list(map(allowed, port.partial_shape))
        return f"TYPE_{types[port.element_type.get_type_name()]}", shape

    sides = model.inputs, model.outputs
    return [{port.any_name: described(port) for port in side} for side in sides]


def check_config(config, tensors):
    """Hold a parsed config to a model's tensors, as Triton's real backends do when they load it."""
    batched = config["max_batch_size"] > 0
    for side, own in zip(("input", "output"), tensors, strict=True):
        assert [each["name"] for each in config[side]] == list(own)
        for each in config[side]:
            data_type, shape = own[each["name"]]
            assert each["data_type"] == data_type
            stated = [int(n) for n in each.get("reshape", {"shape": each["dims"]})["shape"]]
            if not shape:
                assert (config["backend"], batched, stated) == ("onnxruntime", False, [1])
                continue
            whole = [-1, *stated] if batched else stated
            assert len(whole) == len(shape), each
            for size, given in zip(shape, whole, strict=True):
                # An input's dims may be narrower than the model's.
                narrower = side == "input" and size == -1
                assert narrower or given in (size if isinstance(size, range) else [size]), each
