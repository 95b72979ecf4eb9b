# Also write the curves and scores to logs/. Add it to any other config: --config A --config configs/logger/csv.yaml
trainer:
  logger:
    class_path: lightning.pytorch.loggers.CSVLogger
    init_args:
      save_dir: logs
      name: feedline
