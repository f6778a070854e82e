# tiny_seld with distance estimation, for DCASE 2024 Task 3.
task: seld
out: out/train/tiny_seld_distance
model: {format: foa, visual: false, features: spatial, distance: true}
data:
  recipe: realistic
  overrides:
    {duration_s: 1.3, sources.count: [1, 2], sources.extended: null, interferers.count: [0, 1], sources.level_at: 1m,
     sources.min_distance_m: 0.5, sources.max_distance_m: 6, sources.distance_m: {log_uniform: [0.5, 6]}}
steps: 4000
batch_size: 16
learning_rate: 2.0e-3
warmup_steps: 100
validate_every: 500
