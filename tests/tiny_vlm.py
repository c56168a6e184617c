"""SmolVLM's architecture at a tiny size. Its random weights write short, varied sentences."""

import string

import torch
from tokenizers import Tokenizer, models
from transformers import (
    Idefics3Config,
    Idefics3ForConditionalGeneration,
    Idefics3ImageProcessor,
    Idefics3Processor,
    PreTrainedTokenizerFast,
)

SPECIAL = ["<pad>", "<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>"]
NOUNS = ["Dog", "Cat", "Tree", "House", "River", "Cloud", "Road", "Boat", "Bird", "Hill", "Car"]
WORDS = [f"{noun}{end}" for noun in NOUNS for end in (".", "!", "s.")] + ["big", "small", "old"]
TEMPLATE = (
    "User:{% for part in messages[0]['content'] %}"
    "{{ '<image>' if part['type'] == 'image' else part['text'] }}{% endfor %}"
    "<end_of_utterance>Assistant:"
)


def save_tiny_vlm(folder, seed=0):
    tokens = [*SPECIAL, *string.printable, *WORDS]
    backend = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, merges=[]))
    backend.add_special_tokens(SPECIAL)
    Idefics3Processor(
        Idefics3ImageProcessor(size={"longest_edge": 64}, max_image_size={"longest_edge": 32}),
        PreTrainedTokenizerFast(tokenizer_object=backend, pad_token=SPECIAL[0]),
        image_seq_len=4,
        chat_template=TEMPLATE,
    ).save_pretrained(folder)

    size = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = Idefics3Config(
        vision_config=size | {"num_hidden_layers": 1, "image_size": 32, "patch_size": 8},
        text_config=size | {"num_hidden_layers": 2, "vocab_size": len(tokens), "pad_token_id": 0},
        scale_factor=2,
        image_token_id=tokens.index("<image>"),
        pad_token_id=0,
    )
    torch.manual_seed(seed)
    model = Idefics3ForConditionalGeneration(config)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim > 1:  # large enough for every token and pixel to matter
                parameter.normal_(std=1 if "connector" in name else 0.25)
        model.lm_head.weight[: -len(WORDS)] = 0  # it reads letters, but writes only words
    model.generation_config.eos_token_id = tokens.index("<end_of_utterance>")
    model.generation_config.pad_token_id = 0
    model.save_pretrained(folder)
    return folder
