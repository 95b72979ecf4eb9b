# Your own arrays of one shape, such as bands [C,H,W] or volumes [C,D,H,W], in .npy or TIFF files: pass --data.root.
data:
  class_path: feedline.ArrayDataModule
  init_args:
    root: data/arrays
