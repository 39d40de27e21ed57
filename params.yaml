# What `dvc repro` builds. Each model's settings are in conf/model/<name>.yaml.
models: [digits, minilm]
precisions: [fp32, fp16, int8]  # and mixed: INT8, with as much kept in float as the budget needs
backend: auto  # tensorrt if it is installed, else onnxruntime; or tensorrt-rtx, openvino, emulated

# Settings laid over conf/, for `all` models or for one by its name:
#   dvc exp run -S +overrides.digits.calibration.method=entropy
overrides:
  all: {}
