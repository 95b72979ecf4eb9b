"""The commands, and the run folder that they write."""
