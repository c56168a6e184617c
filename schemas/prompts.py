"""The prompts that prismclip asks when a config names none."""

ORIGINAL_VIEW = "original"
"""The view of captions that came with the data."""

# DreamLIP's long and short captions, and three of Holistic-CLIP's points of view.
DEFAULT_PROMPTS = {
    "long": "Describe this image in detail, in plain sentences.",
    "short": "Describe this image in one short sentence.",
    "subject": "Describe the main subject of this image: what is it, and how does it look?",
    "background": "Describe the background and the setting of this image.",
    "style": "Describe the style, the lighting and the mood of this image.",
}

# Held-out images without captions are scored on this prompt. Changing either value makes the
# scores of earlier runs incomparable.
EVALUATION_PROMPT = "Write a one-sentence caption for this image."
EVALUATION_MAX_TOKENS = 64
