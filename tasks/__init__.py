"""The stages, as plain functions from artifacts and a config to an artifact."""
