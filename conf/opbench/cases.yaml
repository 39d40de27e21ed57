# Example cases for `enginemill opbench`. The optional opbench stage also reads this file.
- name: conv3x3
  op_type: Conv
  attrs: {kernel_shape: [3, 3], pads: [1, 1, 1, 1], out_channels: 64, bias: true}
  inputs:
    - {name: X, dims: 1x64x28x28}

- name: projection
  op_type: MatMul
  inputs:
    - {name: A, dims: 128x384, low: -1, high: 1}
    - {name: B, dims: 384x384, low: -0.05, high: 0.05, constant: true}

- name: softmax
  op_type: Softmax
  inputs:
    - {name: input, dims: 12x128x128, low: -4, high: 4}
