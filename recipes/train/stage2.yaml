# Stage 2, as published: trains SAID to predict a class and a map for each spatially extended source.
task: imaging
out: out/train/stage2
model: {size: paper}
init: [out/train/classes, out/train/stage1]
data: {recipe: sourcebank}
steps: 500_000
batch_size: 1
learning_rate: 1.0e-4
encoder_learning_rate: 2.5e-6
