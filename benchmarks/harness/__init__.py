"""What the groups share: running, timing and recording."""
