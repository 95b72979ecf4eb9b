#!/usr/bin/env python
"""Cross-validate."""

from feedline.engine.program import run

if __name__ == "__main__":
    run("crossval")
