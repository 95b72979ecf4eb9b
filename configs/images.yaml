# Your own images: pass --data.root. Add --data.flip true where a mirror image has the same label.
# docs/augmentation.md has the rest: vflip, rotate, color, erase and device_transform.
data:
  class_path: feedline.ImageDataModule
  init_args:
    root: data/images
    scale: [0.5, 1]
    jitter: 0.1
model:
  class_path: feedline.Classifier
  init_args:
    mix: true
