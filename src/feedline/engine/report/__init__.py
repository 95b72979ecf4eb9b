"""report.html: one file that opens offline, for a person who would rather look than read."""
