"""Engines that turn images and prompts into captions."""
