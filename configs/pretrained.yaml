# Your own photos, from pretrained weights: pass --data.root, and any timm model as --model.name.
# Size, mean, standard deviation, crop and interpolation come from the weights. Needs the `pretrained` extra.
# The backbone is frozen, and runs once for each photo. To fine-tune it, on a GPU, add:
#   --model.body_lr 5e-5 --data.scale [0.5,1] --data.jitter 0.1 --trainer.max_epochs 20
data:
  class_path: feedline.ImageDataModule
  init_args:
    root: data/images
    batch_size: 16
model:
  class_path: feedline.Pretrained
