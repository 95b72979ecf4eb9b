# Your own English texts, from pretrained weights: pass --data.root, and any text model on the hub as --model.name.
# For other languages: --model.name sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
# The backbone is frozen, and runs once for each text. --model.body_lr 5e-5 fine-tunes it. Needs the `pretrained` extra.
data:
  class_path: feedline.TextDataModule
  init_args:
    root: data/text
model:
  class_path: feedline.PretrainedText
