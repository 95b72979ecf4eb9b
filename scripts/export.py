#!/usr/bin/env python
"""Write a checkpoint as an ONNX model, with a program that predicts without torch."""

from feedline.engine.program import run

if __name__ == "__main__":
    run("export")
