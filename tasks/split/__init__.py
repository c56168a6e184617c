"""Cuts captions into subcaptions."""
