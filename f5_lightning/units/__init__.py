"""Discrete speech units: extraction from audio, and conversion to ids."""
