# Also log to Weights & Biases. It needs the extra `loggers`, and a login or --trainer.logger.offline true.
trainer:
  logger:
    class_path: lightning.pytorch.loggers.WandbLogger
    init_args:
      project: feedline
