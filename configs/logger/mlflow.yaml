# Also log to MLflow, by default in a store on disk. It needs the extra `loggers`.
trainer:
  logger:
    class_path: lightning.pytorch.loggers.MLFlowLogger
    init_args:
      experiment_name: feedline
      tracking_uri: sqlite:///mlflow.db
