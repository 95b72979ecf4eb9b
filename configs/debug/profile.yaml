# Time each hook for one epoch. The table goes to fit-profile.txt in the first logger's folder, such as RUN/tensorboard.
trainer:
  max_epochs: 1
  profiler:
    class_path: lightning.pytorch.profilers.SimpleProfiler
    init_args:
      filename: profile
