# Calibration and evaluation samples. Every file that you name here must be under data/<model>/.
calibration:
  stream: auto  # inferred from the path; or random, bert, arrays, images, text, table, generator
  path: null  # a file, a folder or file.py:function; null gives synthetic samples
  batches: null  # null means all of the real data, or 500 synthetic batches
  batch_size: null
evaluation:
  stream: auto
  path: null
  batches: null  # null means all of the real data, or 16 synthetic batches
  batch_size: null
seed: 0
axes: {}  # what each axis means if the graph does not show it: {logits: [batch, sequence, class]}

# Synthetic samples
ranges: {}  # the range of random values, as {input name: [lowest, highest]}
vocabulary_size: null  # null takes it from the model or the tokenizer

# Text and tables
tokenizer: null  # a tokenizer.json file, or a Hugging Face name[@revision]
roles: {}  # for unusually named inputs, such as {ids: input_1}; also mask, segments, positions
columns: []  # the columns to read
label_column: null
classes: []  # the class names, in the order of the model's output
classes_from: null  # a Hugging Face config.json whose id2label gives the class names instead

image:
  fit: crop  # or crop_floor, resize, letterbox
  shorter_side: null  # scale the shorter side to this many pixels before cropping
  interpolation: bilinear  # or nearest, bicubic, lanczos
  fill: 114  # the grey level of the letterbox padding
  channels: rgb  # or bgr
  max_value: null  # white, before mean and std; null means 1, or 255 if the model takes raw pixels
  mean: [0.0]
  std: [1.0]
