# An experiment is one file with all that differs from the defaults. Copy this one, and commit it beside its result.
seed: 1
data:
  class_path: feedline.GlyphLabDataModule
  init_args:
    batch_size: 64
model:
  class_path: feedline.Classifier
  init_args:
    lr: 0.002
    loss:
      class_path: feedline.models.losses.FocalLoss
trainer:
  max_epochs: 20
  gradient_clip_val: 1.0
