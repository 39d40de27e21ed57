# The settings that every model starts from. conf/model/<name>.yaml takes precedence over this
# file, and `overrides` in params.yaml takes precedence over both. A misspelt key is an error.
defaults:
  - schema
  - data: default
  - calibration: default
  - build: default
  - budget: default
  - benchmark: default
  - _self_
  - model: null

# What the outputs mean, which decides how accuracy is measured: classification, tokens,
# segmentation, detection, embedding or values. For one output, set budget.outputs.<name>.task.
task: null

# The input shapes to build for, such as `ids:1~8~32,16~128`. Each axis is a size, min~max or
# min~opt~max. Give a list for several optimization profiles. Only a batch axis has a default.
shapes: null
shape_values: null  # in the same syntax, the values of inputs that are shape tensors

# Nodes to keep in higher precision: by exact name, by wildcard pattern or by operator type.
# Changing these lists does not repeat calibration.
keep_float:
  names: []
  patterns: []
  ops: []
  lifted: []  # names of nodes to run in FP32; under `names`, an INT8 layer can end up in FP16

sensitivity:
  samples: 4  # calibration samples used to measure each layer's error; 0 skips the measurement
  max_runs: 48  # with more nodes than this, some nodes are measured in groups

auto:
  time_limit_s: 600  # how long precision=auto may search; null means no limit
