# Generated scenes of one stroke each. This is what scripts/train.py runs with no options.
data:
  class_path: feedline.GlyphLabDataModule
  init_args:
    root: data/glyphlab
