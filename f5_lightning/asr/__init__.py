"""Speech recognition and transcript comparison."""
