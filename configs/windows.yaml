# Your own table with a step in each row: pass --data.root, and --data.label_column unless the column is called label.
data:
  class_path: feedline.WindowDataModule
  init_args:
    root: data/windows
