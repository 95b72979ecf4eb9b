"""Build the table of samples from folders, tables, a regex over paths or a label sheet. Start at `layout.py`."""
