# scikit-learn's handwritten digits as images. Needs no download.
data:
  class_path: feedline.data.digits.DigitsDataModule
