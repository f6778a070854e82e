# Stage 3 for a CPU. data.recordings can be a directory of exported scenes instead of real recordings.
task: imaging
out: out/train/tiny_stage3
model: {size: tiny}
init: [out/train/tiny_stage2]
data: {recordings: data/stairs26, split: train}
steps: 200
batch_size: 6
frames_per_example: 4
learning_rate: 1.5e-4
warmup_steps: 20
