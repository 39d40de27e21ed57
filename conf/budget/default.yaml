# How much accuracy each precision may lose against the source model. If you set no limit, the
# defaults of the model's `task` apply. With no task, the defaults are:
#   fp32  every element within 1e-3, plus 1e-5 of its magnitude
#   fp16  35 dB SQNR
#   bf16  25 dB SQNR
#   int8  at most one point of accuracy lost, or 15 dB SQNR if there are no labels
#   fp8   the same defaults as int8
#   int4  the same defaults as int8
#   auto  the limits of int8, whichever precision it chooses
# precision=mixed has no key of its own, and uses the limits under int8.
#
# These limits replace the defaults: atol, rtol, sqnr_db, cosine, agreement, accuracy_drop,
# metric_drop, and a task's own measures, such as kl_divergence, string_agreement and mean_cosine.
# These limits are checked in addition: a minimum accuracy or metric, and a maximum
# latency_p50_ms, latency_p99_ms or size_mb.
fp32: {}
fp16: {}
bf16: {}
int8: {}  # for example {cosine: 0.99}
fp8: {}
int4: {}
auto: {}
outputs: {}  # by output name, for example {logits: {int8: {sqnr_db: 20}}, aux: {ignore: true}}
metric: null  # data/<model>/file.py:function; it takes (outputs, labels), and higher is better
detection:  # how the task `detection` decodes boxes
  layout: auto  # or yolov5, yolov8, detr, detr_sigmoid, decoded
  boxes: auto  # or xyxy, yxyx, xywh, cxcywh
  threshold: 0.25  # the minimum score at which a box is kept
  nms_iou: 0.45
segmentation:
  threshold: null  # the cut-off for a mask; null means 0.5 for probabilities and 0 for logits
