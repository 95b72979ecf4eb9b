#!/usr/bin/env python
"""Measure the loader beside others."""

from feedline.engine.program import run

if __name__ == "__main__":
    run("benchmark")
