#!/usr/bin/env python
"""Train a model, and score it on the test rows.

The code is in src/feedline/train.py, and reads from top to bottom. It lives in the package so that the installed
`feedline train`, and `crossval`, run the very same.
"""

from feedline.engine.program import run

if __name__ == "__main__":
    run("train")
