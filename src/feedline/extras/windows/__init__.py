"""Windows of tables that have a step in each row."""
