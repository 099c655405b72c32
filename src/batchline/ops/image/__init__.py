"""Image ops, with torchvision's arguments and defaults."""
