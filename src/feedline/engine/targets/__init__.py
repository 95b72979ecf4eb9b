"""The targets (what is learnt), one to a file, and their helpers. `engine/core/target.py` has the interface."""
