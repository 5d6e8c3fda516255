"""Scores for synthesized speech."""
