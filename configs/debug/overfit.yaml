# Train on the same batch again and again. If train/loss does not fall, the model or the labels have a fault.
trainer:
  overfit_batches: 1
  max_epochs: 100
  check_val_every_n_epoch: 100
