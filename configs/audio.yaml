# Your own recordings: pass --data.root, and name the speakers with --data.pattern or a group column.
# Set decibels to 0 where loudness is the label, and stretch to 0 where tempo is.
data:
  class_path: feedline.AudioDataModule
  init_args:
    root: data/audio
    decibels: 10
    stretch: 0.2
