# Your own photos, from pretrained weights: pass --data.root, and any timm model as --model.name.
# Size, mean, deviation, crop and interpolation come from the weights. Needs the `pretrained` extra.
data:
  class_path: feedline.ImageDataModule
  init_args:
    root: data/images
    scale: [0.5, 1]
    jitter: 0.2
model:
  class_path: feedline.Pretrained
trainer:
  max_epochs: 10
