# Stage 2 with target maps that are computed by acoustic imaging, like the labels of STAIRS26.
task: imaging
out: out/train/stairs_stage2
model: {size: paper}
init: [out/train/classes, out/train/stage1]
data: {recipe: stairs}
steps: 500_000
batch_size: 1
learning_rate: 1.0e-4
encoder_learning_rate: 2.5e-6
