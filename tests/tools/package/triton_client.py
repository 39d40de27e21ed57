"""Triton's own client and config schema, run as a script in the server's environment.

It reads a function's name and arguments as JSON, and prints the result as JSON.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np


def parse(paths):
    from google.protobuf import json_format, text_format
    from tritonclient.grpc.model_config_pb2 import ModelConfig

    return [
        json_format.MessageToDict(
            text_format.Parse(Path(path).read_text(encoding="utf-8"), ModelConfig()),
            preserving_proto_field_name=True,
            always_print_fields_with_no_presence=True,
        )
        for path in paths
    ]


def infer(address, model, version, requests):
    """Wait for the server to load a version. Then send all requests at once, naming no version."""
    from tritonclient import http, utils

    client = http.InferenceServerClient(address, concurrency=len(requests), network_timeout=300)
    deadline = time.monotonic() + 180
    while not client.is_model_ready(model, str(version)):
        for each in client.get_model_repository_index():
            if (each["name"], each.get("version")) == (model, str(version)):
                assert each["state"] != "UNAVAILABLE", each
        assert time.monotonic() < deadline, f"{model} {version} was never loaded"
        time.sleep(0.1)

    def tensor(name, dtype, values):
        array = np.array(values, dtype)
        given = http.InferInput(name, list(array.shape), utils.np_to_triton_dtype(array.dtype))
        return given.set_data_from_numpy(array)

    def answer(pending):
        try:
            result = pending.get_result()
        except utils.InferenceServerException as error:
            return {"error": str(error)}
        response = result.get_response()
        names = [each["name"] for each in response["outputs"]]
        outputs = {name: result.as_numpy(name) for name in names}
        return {
            "version": int(response["model_version"]),
            "outputs": {name: [a.dtype.name, a.tolist()] for name, a in outputs.items()},
        }

    sent = [
        client.async_infer(model, [tensor(name, *array) for name, array in request.items()])
        for request in requests
    ]
    answers = list(map(answer, sent))
    # The server counts a run just after it answers, and so only if something was run.
    served = sum("outputs" in each for each in answers)
    while True:
        (counts,) = client.get_inference_statistics(model, str(version))["model_stats"]
        if counts["execution_count"] or not served or time.monotonic() > deadline:
            return {"answers": answers, "runs": counts["execution_count"]}
        time.sleep(0.05)


if __name__ == "__main__":
    function, arguments = json.load(sys.stdin)
    json.dump({"parse": parse, "infer": infer}[function](**arguments), sys.stdout)
