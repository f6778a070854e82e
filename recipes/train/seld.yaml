# The STARSS23 benchmark SELD system with its published settings: only real recordings, and no augmentation.
# To add simulated scenes and channel swaps: --set data.recipe=starss --set data.swap_channels=true
task: seld
out: out/train/seld
model: {format: foa, visual: false, features: benchmark}
data: {recordings: data/starss23, split: train, swap_channels: false}
# The published protocol selects its checkpoint on the test split, so best.pt's test score is optimistic.
# For an unbiased score, evaluate checkpoint.pt.
best_checkpoint_split: test
steps: 20000
batch_size: 16
learning_rate: 1.0e-3
final_rate_share: 1
warmup_steps: 0
weight_decay: 1.0e-6
average_decay: 0
gradient_limit: 1.0e+9
validate_every: 1000
validation_examples: 512
