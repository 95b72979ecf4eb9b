# The same digits as sequences of inked points. Needs no download.
data:
  class_path: feedline.data.digit_strokes.DigitStrokesDataModule
