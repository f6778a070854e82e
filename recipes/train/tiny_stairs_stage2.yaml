# tiny_stage2 with target maps that are computed by acoustic imaging, like the labels of STAIRS26.
# On a CPU, render a store first and pass it with --store.
task: imaging
out: out/train/tiny_stairs_stage2
model: {size: tiny}
init: [out/train/tiny_classes, out/train/tiny_stage1]
data: {recipe: stairs}
steps: 4000
batch_size: 6
frames_per_example: 4
learning_rate: 3.0e-3
encoder_learning_rate: 1.5e-3
warmup_steps: 100
validate_every: 500
