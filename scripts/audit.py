#!/usr/bin/env python
"""Split the data and say what needs attention."""

from feedline.engine.program import run

if __name__ == "__main__":
    run("audit")
