"""Train, validation and test splits that keep groups and duplicates together. Start at `assign.assign_splits`.

Terms used throughout, where N is the number of rows in the table of samples:

- `split`: `[N]`, each row's TRAIN, VAL, TEST or SKIPPED. FREE marks a row that is not assigned yet.
- given split: one that came with the data, as split folders or a column.
- family: a row with its exact and near duplicates. `copies` `[N]` holds each row's family number.
- `groups`: `[N]`, a key shared by the rows that must stay together: declared groups, merged where a family links them.
- loose row: one whose family spans groups that were not merged, because the result would have been too large.
- note: a reason attached to some rows. It appears in split.csv, and usually skips them.
"""
