"""The table of samples, and the notes on its rows."""
