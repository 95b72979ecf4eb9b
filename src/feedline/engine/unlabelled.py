"""What marks a pixel or a step that has no class."""

IGNORE = -100  # in a batch's labels, as torch's losses have it
NO_CLASS = 255  # in the bytes of a mask, which a kind moves with its image
