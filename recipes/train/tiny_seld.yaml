# The SELD network with log-mel and DOA features, on short scenes of the recipe `realistic`. It takes minutes on a CPU.
task: seld
out: out/train/tiny_seld
model: {format: foa, visual: false, features: spatial}
data:
  recipe: realistic
  overrides: {duration_s: 1.3}
steps: 4000
batch_size: 16
learning_rate: 2.0e-3
warmup_steps: 100
validate_every: 500
