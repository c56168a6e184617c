"""Trains a CLIP model on the assembled dataset."""
