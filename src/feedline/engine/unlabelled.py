"""The values that mark a pixel or a time step as unlabelled."""

IGNORE = -100  # in a batch's labels: the default `ignore_index` of torch's losses
NO_CLASS = 255  # in a uint8 mask, which the modality crops and flips along with its image
