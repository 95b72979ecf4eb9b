#!/usr/bin/env python
"""Score a checkpoint on rows that its run never saw."""

from feedline.engine.program import run

if __name__ == "__main__":
    run("evaluate")
