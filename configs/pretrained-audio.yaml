# Your own recordings, from pretrained weights: pass --data.root, and name the speakers with --data.pattern.
# --model.name takes a Whisper, wav2vec 2.0, HuBERT or WavLM model on the hub.
# The backbone is frozen, and runs once for each clip. --model.body_lr 5e-5 fine-tunes it. Needs the `pretrained` extra.
data:
  class_path: feedline.AudioDataModule
  init_args:
    root: data/audio
model:
  class_path: feedline.PretrainedAudio
