"""An engine's model file, with the rewrites that make it right and fast on a CPU."""

from pathlib import Path
from typing import Any

from enginemill.backends import cpu
from enginemill.backends.openvino.library import import_openvino

MODEL = "model.xml"
_TUNED = ["enginemill", "tuned"]
# Left alone, OpenVINO may quantize activations and caches that the graph has in float.
_OPTIONS_IN_FILE = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0", "KV_CACHE_PRECISION": "f32"}


def tuned_model(path: Path) -> Any:
    """The model as it is best compiled on this CPU."""
    ov = import_openvino()
    model = ov.Core().read_model(path)
    # An engine's file is tuned already, unless an earlier release built it.
    if not model.has_rt_info(_TUNED):
        tune(model)
    return model


def save_tuned(model: Any, folder: Path) -> Path:
    import openvino as ov

    ov.save_model(model, folder / MODEL, compress_to_fp16=False)
    return folder / MODEL


def tune(model: Any) -> None:
    from enginemill.backends.openvino.convolutions import matmuls_as_convolutions
    from enginemill.backends.openvino.four_bits import pin_shapes
    from enginemill.backends.openvino.repairs import repair_layers, untie_weights

    pin_shapes(model)
    repair_layers(model)
    if cpu.lacks_vnni():
        matmuls_as_convolutions(model)
    untie_weights(model)
    for name, value in _OPTIONS_IN_FILE.items():
        model.set_rt_info(value, ["runtime_options", name])
    model.set_rt_info("yes", _TUNED)
