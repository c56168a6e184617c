"""Readers for data sets as users keep them, one per layout."""
