#!/usr/bin/env python
"""Write the split data as WebDataset shards."""

from feedline.engine.program import run

if __name__ == "__main__":
    run("pack")
