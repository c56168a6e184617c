"""Builds the training dataset."""
