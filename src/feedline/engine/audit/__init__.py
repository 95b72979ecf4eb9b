"""Audit any LightningDataModule, by what its loaders yield."""
