threads: 0  # threads for a CPU backend; 0 lets the runtime choose
tensorrt:
  version: '11.4'  # the release to check the graph against when TensorRT is not installed
  preflight: true  # check the graph before building; false leaves that to TensorRT's parser
  device: 0
  workspace_mib: null  # scratch memory for layers; null allows all of the device's memory
  optimization_level: 3  # 0 builds fastest; 5 searches longest for fast kernels
  tf32: false  # allow FP32 layers to run in TF32
  version_compatible: false  # allow later TensorRT releases to load the engine
  hardware_compatibility: none  # or ampere_plus, same_compute_capability
  plugins: []  # paths of plugin libraries, which are copied into the engine's folder
  cuda_graphs: true
  compute_capabilities: []  # tensorrt-rtx only: target GPUs, such as [8.9]; [] means 8.0 and later
