#!/usr/bin/env python
"""Cross-validate."""

from feedline.runs.program import run

if __name__ == "__main__":
    run("crossval")
