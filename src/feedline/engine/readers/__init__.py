"""From folders, tables, a pattern or a sheet to the table of samples."""
