# Time each hook for one epoch. The table goes to tensorboard/fit-profile.txt in the run folder.
trainer:
  max_epochs: 1
  profiler:
    class_path: lightning.pytorch.profilers.SimpleProfiler
    init_args:
      filename: profile
