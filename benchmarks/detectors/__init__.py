"""torchvision's two-stage detectors, whose sizes follow from data."""
