"""Checkpoint metadata and weight loading."""
