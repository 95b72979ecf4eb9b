"""The options that `WindowDataModule` adds to the common ones."""

from dataclasses import KW_ONLY, dataclass

from feedline.engine.options import Options


@dataclass(eq=False)
class WindowOptions(Options):
    _: KW_ONLY
    time_column: list[int | str] | int | str | None = None  # type: ignore[assignment]
    """The column of times, or its parts: timestamp, datetime, date or time, if there is one. With [], none."""
    feature_columns: list[int | str] | None = None
    """By default the numeric columns with no other role that are no row number, time or id. Named text is one-hot."""
    series_column: list[int | str] | int | str | None = None
    """Rows of one value are one series. By default group_column, else each file. With [], no column is asked about."""
    whole_series: bool | None = None
    """Keep each series in one split, or else cut them in time. By default whole where the labels belong to them."""
    shared_clock: bool | None = None
    """Whether the series depend on each other at equal times. If so, no held-out time is trained on in any series."""
    window: int | None = 32
    """Steps in a window. With null, a whole series is a row."""
    stride: int = 1
    """Steps from the start of one window to that of the next."""
    horizon: int = 0
    """The label is that of the window's last step, or so many steps later."""
    max_gap: float | None = None
    """No window spans a longer pause, in seconds or the time's own numbers. By default, 1.5 usual steps."""
    linear_rules: bool = True
    """For classes, let a logistic regression answer in place of the default network where it validates as well."""

    def check_options(self) -> None:
        super().check_options()
        self.require("target", self.target in ("class", "numbers", "steps"), "class, numbers or steps for windows")
        self.require("window", self.window is None or self.window >= 1, "at least 1, or null")
        self.require("stride", self.stride >= 1, "at least 1")
        self.require("horizon", self.horizon >= 0, "at least 0")
        self.require(
            "horizon", not self.horizon or self.target != "steps", "0 for steps, as a window shows later steps"
        )
        self.require("max_gap", self.max_gap is None or self.max_gap > 0, "above 0")
        self.require("split_from", not self.split_from, "left out for windows. To fix the split, use split_column")
        self.require("input_column", self.input_column is None or self.table, "left out: see feature_columns")
