"""What the commands share: the command line, training, checkpoints, and the run folder that they write."""
