"""The search for exact and near duplicates, for any modality. Start at `families.find_copies`.

A modality's `Similarity` proposes candidate pairs, usually by the LSH in `nearby`. `search` verifies the pairs, and
`families` joins them into connected components, called families.
"""
