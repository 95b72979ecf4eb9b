"""Sequences of any length: arrays, text and audio."""
