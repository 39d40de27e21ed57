# Used only by the precisions that quantize: int8, mixed, fp8, int4 and auto.
method: auto  # how activation ranges are chosen; or minmax, entropy, percentile, mse
percentile: 99.99  # for method=percentile
smoothing: true  # move activation outliers into the weights
bias_correction: true
rounding: true  # round weights so that their errors cancel at the layer's output
thorough: false  # calibrate for longer, to gain accuracy
small_layers: false  # for TensorRT, also quantize layers that are too small to get faster
block_size: 128  # for int4, how many weights share one scale: 16, 32, 64 or 128
attention: false  # for TensorRT, also quantize attention, in the pattern that TensorRT fuses
mode: explicit  # or native, which uses TensorRT 10's own calibrators
cache: null  # take the scales from an existing TensorRT calibration cache under data/<model>/
ranges: {}  # ranges that you set yourself, as {tensor name: largest magnitude to represent}
