threads: 0  # of a CPU backend; 0 leaves the choice to the runtime
tensorrt:
  version: '11.4'  # the release that preflight checks against where TensorRT is not installed
  preflight: true  # off, a real build leaves every decision to TensorRT's parser
  device: 0
  workspace_mib: null  # scratch memory for layers; by default the whole device
  optimization_level: 3  # 0 builds fastest, 5 searches longest
  tf32: false  # let FP32 layers run in TF32
  version_compatible: false  # load in later TensorRT releases too
  hardware_compatibility: none  # or ampere_plus, same_compute_capability
  plugins: []  # plugin libraries, which are copied into the engine's folder
  cuda_graphs: true
  compute_capabilities: []  # the GPUs that tensorrt-rtx builds for, such as [8.9]; by default 8.0 on
