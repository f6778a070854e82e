# Fine-tunes the class encoder, PaSST-S, on the 13 classes. Run it before stage 2.
# The paper specifies no schedule for this step, so these values are this project's choice.
# To train without the pretrained PaSST weights:
#   --set model.class_encoder=mel --set passt_weights=null --set learning_rate=1e-3
task: classes
out: out/train/classes
model: {size: paper}
passt_weights: data/passt-s-f128-p16-s10-ap.476-swa.pt
data:
  recipe: sourcebank
  overrides: {sources.count: [1, 6], sources.by_class: null}   # equally likely classes
steps: 20_000
batch_size: 16
learning_rate: 2.0e-5
