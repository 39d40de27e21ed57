"""A project with one model, named `model`, whose files are in `data/model/`."""

import json
import shutil

from enginemill.config.compose import template_folder

OWN = "data/model"


def own_folder(root):
    (root / OWN).mkdir(parents=True)
    return root / OWN


def save_model(root, text, weights):
    import onnx

    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 19]> model {text}')
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype("f"), name))
    onnx.save(model, root / OWN / "model.onnx")


def save_settings(root, settings, precisions=("fp32",), backend="onnxruntime"):
    shutil.copytree(template_folder() / "conf", root / "conf")
    settings = {"model": {"path": f"{OWN}/model.onnx"}, **settings}
    (root / "conf/model/model.yaml").write_text(f"# @package _global_\n{json.dumps(settings)}")
    params = {"models": ["model"], "precisions": precisions, "backend": backend, "overrides": {}}
    (root / "params.yaml").write_text(json.dumps(params))
