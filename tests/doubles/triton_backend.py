"""Stands in for Triton's `onnxruntime` and `openvino` backends, on its real Python backend.

.ci/triton installs it as each one's model.py. It runs in the server's environment. Like the real
backends, it loads the file that has the default name, and runs merged requests as one batch.
"""

import json
from pathlib import Path

import numpy as np
import triton_python_backend_utils as triton


def open_onnxruntime(folder, parameters):
    import onnxruntime

    path = folder / "model.onnx"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(parameters.pop("intra_op_thread_count", 0))
    session = onnxruntime.InferenceSession(path / "model.onnx" if path.is_dir() else path, options)
    scalars = {each.name for each in session.get_inputs() if not each.shape}

    def run(names, inputs):
        inputs = {n: array.reshape(()) if n in scalars else array for n, array in inputs.items()}
        return [np.atleast_1d(array) for array in session.run(names, inputs)]

    return run


def open_openvino(folder, parameters):
    import openvino

    known = {"INFERENCE_NUM_THREADS", "NUM_STREAMS", "PERFORMANCE_HINT"} & parameters.keys()
    properties = {key: parameters.pop(key) for key in known}
    # The real backend cannot set this, and so computes in BF16 on the CPUs that have it.
    properties["INFERENCE_PRECISION_HINT"] = "f32"
    compiled = openvino.Core().compile_model(folder / "model.xml", "CPU", properties)

    def run(names, inputs):
        results = compiled(inputs)
        return [results[name] for name in names]

    return run


class TritonPythonModel:
    def initialize(self, arguments):
        config = json.loads(arguments["model_config"])
        folder = Path(arguments["model_repository"], arguments["model_version"])
        parameters = {key: each["string_value"] for key, each in config["parameters"].items()}
        opener = {"onnxruntime": open_onnxruntime, "openvino": open_openvino}[config["backend"]]
        self.run = opener(folder, parameters)
        assert not parameters, f"unknown parameters: {parameters}"
        self.outputs = [each["name"] for each in config["output"]]

    def execute(self, requests):
        given = [{each.name(): each.as_numpy() for each in one.inputs()} for one in requests]
        merged = {name: np.concatenate([inputs[name] for inputs in given]) for name in given[0]}
        ends = np.cumsum([len(next(iter(inputs.values()))) for inputs in given])[:-1]
        parts = [np.split(array, ends) for array in self.run(self.outputs, merged)]
        return [
            triton.InferenceResponse(list(map(triton.Tensor, self.outputs, arrays)))
            for arrays in zip(*parts, strict=True)
        ]
