"""Designs that only stored checkpoints select. Their outputs must not change."""
