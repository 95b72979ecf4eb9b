"""The classification task and the networks that it uses by default. Imports no DataModule."""
