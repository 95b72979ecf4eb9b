#!/usr/bin/env python
"""Write a checkpoint's prediction for each input."""

from feedline.engine.program import run

if __name__ == "__main__":
    run("predict")
