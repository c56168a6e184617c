"""The outside world: the store, data sources, the image codec and VLM engines."""
