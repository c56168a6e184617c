"""Prefect flows, what they publish to the UI, and the command line."""

import os

# Prefect and the model hub decide whether to report usage when they are first imported.
os.environ.setdefault("DO_NOT_TRACK", "1")
