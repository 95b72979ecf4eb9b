"""The DataModules. These files are yours to edit: start with `base.py`, then the one for your data."""
