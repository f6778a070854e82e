# Stage 2 for a CPU.
# The target maps are wider than the published ones, because the tiny grid has cells of 10° instead of 4°.
# The classes are equally likely, because a short run would get few examples of the published recipe's rare classes.
task: imaging
out: out/train/tiny_stage2
model: {size: tiny}
init: [out/train/tiny_classes, out/train/tiny_stage1]
data:
  recipe: sourcebank
  overrides: {sources.count: [1, 3], sources.by_class: null, targets.flat_deg: 0, targets.sigma_deg: 8}
steps: 4000
batch_size: 6
frames_per_example: 4
learning_rate: 3.0e-3
encoder_learning_rate: 1.5e-3
warmup_steps: 100
validate_every: 500
