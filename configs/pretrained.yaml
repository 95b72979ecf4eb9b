# Your own photos, from pretrained weights: pass --data.root, and any timm model as --model.name.
# Size, mean, deviation, crop and interpolation come from the weights. Needs the `pretrained` extra.
# Only the new last layer is trained. With a GPU, add --model.body_lr 5e-5 --trainer.max_epochs 20.
data:
  class_path: feedline.ImageDataModule
  init_args:
    root: data/images
    scale: [0.5, 1]
    jitter: 0.1
    batch_size: 16
model:
  class_path: feedline.Pretrained
trainer:
  max_epochs: 5
