# Your own .npy arrays of shape [T] or [T,F]: pass --data.root.
data:
  class_path: feedline.SequenceDataModule
  init_args:
    root: data/series
model:
  class_path: feedline.SeriesClassifier
