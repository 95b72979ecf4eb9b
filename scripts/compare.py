#!/usr/bin/env python
"""Say whether runs differ."""

from feedline.engine.program import run

if __name__ == "__main__":
    run("compare")
