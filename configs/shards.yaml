# Shards that scripts/pack.py wrote: pass --data.root, a folder or a URL such as s3://bucket/set.
# Kind, size, augmentation and model come from their manifest.
data:
  class_path: feedline.ShardDataModule
  init_args:
    root: data/shards
