"""GlyphLab: small generated scenes of one stroke, each seen in two views, with masks."""
