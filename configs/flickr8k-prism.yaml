# The default recipe on Flickr8k's own captions, with no VLM. docs/measurements.md has its scores.
# Point it at your copy with `--set data.path=DIR --set eval.retrieval.0.path=DIR`.
name: flickr8k-prism
data: {path: ../data/flickr8k, split: train}
caption: null
train: {recipe: prism, steps: 60, precision: bf16}
eval:
  retrieval: [{path: ../data/flickr8k, split: test}]
