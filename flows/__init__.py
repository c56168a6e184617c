"""Prefect flows, what they publish to the UI, and the command line."""

import gc
import os

# Prefect and the model hub decide whether to report usage when they are first imported.
os.environ.setdefault("DO_NOT_TRACK", "1")
# PyTorch's idle threads spin by default. That starves the loader, and makes two runs on one
# machine many times slower than one after the other.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# Arrow's own allocator keeps what each thread has freed, so memory would grow with the data.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
# Imports and rows make many objects and few cycles, and by default 700 of them start a collection.
gc.set_threshold(10_000)
