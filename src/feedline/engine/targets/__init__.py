"""What is learnt, a file each. `core/target.py` says what a target must answer."""
