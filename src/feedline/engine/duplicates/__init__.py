"""The search for exact and near duplicates, for any modality."""
