"""Transcripts to token ids. Nothing here imports torch."""
