"""Devices, precision and compilation, applied to a model that is already built."""
