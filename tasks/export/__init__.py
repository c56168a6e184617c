"""Writes a trained model for use without prismclip."""
