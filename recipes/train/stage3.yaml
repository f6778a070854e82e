# Stage 3, with the published schedule: fine-tunes SAID on real recordings, augmented by four yaw rotations.
# The class balancing (data.balance) differs from the published method.
task: imaging
out: out/train/stage3
model: {size: paper}
init: [out/train/stage2]
data: {recordings: data/stairs26, split: train}
steps: 500_000
batch_size: 1
learning_rate: 1.5e-6
