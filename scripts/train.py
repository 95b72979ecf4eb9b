#!/usr/bin/env python
"""Train a model, and score it on the test rows."""

from feedline.engine.program import run

if __name__ == "__main__":
    run("train")
