# Trains the small mel class encoder. Like all tiny_ configs, it takes minutes on a CPU.
task: classes
out: out/train/tiny_classes
model: {size: tiny}
data:
  recipe: sourcebank
  overrides: {sources.count: [1, 3], sources.by_class: null}   # equally likely classes
steps: 2500
batch_size: 8
learning_rate: 3.0e-3
warmup_steps: 50
validate_every: 500
