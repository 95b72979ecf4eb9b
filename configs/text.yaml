# Your own texts: pass --data.root, and --data.label_column unless the column is called label.
data:
  class_path: feedline.TextDataModule
  init_args:
    root: data/text
