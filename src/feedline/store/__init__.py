"""Each sample decoded once, kept between runs, and read back by row."""
