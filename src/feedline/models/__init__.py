"""The task, its scorer, and the networks that it uses by default. Imports no DataModule."""
