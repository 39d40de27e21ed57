# @package _global_
# A pretrained BERT, which data/dvc.yaml downloads. It is calibrated on random tokens and evaluated
# on real sentences.
model:
  path: data/minilm/model.onnx
task: embedding
shapes: input_ids:1~1~8,8~32~64;attention_mask:1~1~8,8~32~64;token_type_ids:1~1~8,8~32~64
data:
  calibration: {stream: bert}
  evaluation: {path: data/minilm/sentences.txt}
  tokenizer: data/minilm/tokenizer.json
budget:
  fp16: {sqnr_db: 35, mean_cosine: 0.9995, worst_cosine: 0.995}
  int8: {cosine: 0.99, mean_cosine: 0.99}
