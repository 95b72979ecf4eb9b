"""Optional parts. Each can be removed by deleting its folder."""
