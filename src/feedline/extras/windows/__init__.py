"""Sliding windows over time series, from tables with one time step per row. Start at `opening.open_windows`.

It reads the tables (`tables`, `header`, `columns`, `clock`), sorts the steps (`order`), selects the features
(`features`), cuts the windows (`cut`), stores the steps (`steps`) and splits them (`policy`, `splitter`). Shapes use T
steps over all series, F features, W windows and N rows in the table of samples, of which the windows are the first W.
"""
