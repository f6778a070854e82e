# Stage 1, as published: trains Audio2Sph to predict one map of all speakers. docs/said.md describes every key.
task: panorama
out: out/train/stage1
model: {size: paper}
data: {recipe: pretrain}
steps: 2_500_000
batch_size: 1
learning_rate: 1.0e-4
