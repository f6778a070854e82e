# Stage 1 for a CPU. Unlike the published stage, it includes noise and all classes, because real recordings do.
task: panorama
out: out/train/tiny_stage1
model: {size: tiny}
data:
  recipe: sourcebank
  overrides:
    {sources.count: [1, 3], sources.by_class: null, noise.snr_db: [5, 30], targets.flat_deg: 0, targets.sigma_deg: 8}
steps: 1000
batch_size: 6
frames_per_example: 5
learning_rate: 4.0e-3
warmup_steps: 50
validate_every: 500
