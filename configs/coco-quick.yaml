# A few minutes on two cores: 32 COCO photos, the five default prompts and two epochs of DreamLIP.
# Point it at your copy with `--set data.path=/path/to/coco2017`.
name: coco-quick
data: {path: ../data/coco2017, split: val, limit: 32}
train:
  recipe: dreamlip
  batch_size: 8
