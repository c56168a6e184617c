"""The Arrow schema of every table. docs/store.md describes the columns."""

from dataclasses import dataclass

import pyarrow as pa

_INCIDENTAL = {b"prismclip.incidental": b"true"}


def _incidental(name: str, kind: pa.DataType) -> pa.Field:
    """A name, a location or a timing: stored, but no part of an artifact's id."""
    return pa.field(name, kind, metadata=_INCIDENTAL)


def is_logical(field: pa.Field) -> bool:
    return field.metadata != _INCIDENTAL


BLOB = pa.struct(
    [
        _incidental("file", pa.string()),
        _incidental("start", pa.int64()),
        ("size", pa.int64()),
        ("digest", pa.string()),
    ]
)
"""Points at encoded pixels, so that tables and joins never carry them."""

_IMAGE_ID = pa.field("image_id", pa.string())
_SOURCE = _incidental("source", pa.string())
_SIZE = [("width", pa.int32()), ("height", pa.int32())]
_PIXELS = [("image", BLOB), ("rendition", BLOB)]
_SLOT = [("view", pa.string()), ("ordinal", pa.int32())]
_CAPTION = [("text", pa.string()), ("truncated", pa.bool_())]
_SCORE = [
    ("metric", pa.string()),
    ("value", pa.float64()),
    ("low", pa.float64()),
    ("high", pa.float64()),
]

_TOKENS = pa.list_(pa.uint16())
TOKENISED_TEXTS = pa.schema(
    [
        ("captions", pa.list_(pa.struct([*_SLOT, ("sentences", pa.list_(_TOKENS))]))),
        ("structure", pa.list_(_TOKENS)),
    ]
)


@dataclass(frozen=True)
class Table:
    schema: pa.Schema
    rows_per_group: int = 65_536


TABLES = {
    "images": Table(pa.schema([_IMAGE_ID, _SOURCE, *_SIZE, *_PIXELS])),
    "captions": Table(pa.schema([_IMAGE_ID, *_SLOT, *_CAPTION])),
    "subcaptions": Table(
        pa.schema([_IMAGE_ID, *_SLOT, ("position", pa.int32()), ("text", pa.string())])
    ),
    "edges": Table(pa.schema([_IMAGE_ID, *_SIZE, ("density", pa.float32()), ("edge_map", BLOB)])),
    # The loader shuffles these row groups, so their size is part of the training order.
    "dataset": Table(
        pa.schema([_IMAGE_ID, *_PIXELS, ("edge_map", BLOB), *TOKENISED_TEXTS]),
        rows_per_group=1024,
    ),
    "held_out": Table(pa.schema([_IMAGE_ID])),
    "training": Table(
        pa.schema(
            [
                ("step", pa.int64()),
                ("epoch", pa.int32()),
                ("loss", pa.float32()),
                ("terms", pa.list_(pa.struct([("name", pa.string()), ("value", pa.float32())]))),
                ("learning_rate", pa.float64()),
                ("scale", pa.float32()),
                ("image_spread", pa.float32()),
                ("text_spread", pa.float32()),
                _incidental("images_per_second", pa.float32()),
                ("validation_loss", pa.float32()),
                ("validation_recall", pa.float32()),
            ]
        )
    ),
    "truncation": Table(
        pa.schema([("view", pa.string()), ("captions", pa.float64()), ("sentences", pa.float64())])
    ),
    "metrics": Table(
        pa.schema(
            [
                ("model", pa.string()),
                ("task", pa.string()),
                ("dataset", pa.string()),
                ("protocol", pa.string()),
                *_SCORE,
                ("images", pa.int64()),
            ]
        )
    ),
    # After ingest a reject names only its image. The SQL view looks up the source, so that a
    # reused artifact shows the file's name of today.
    "rejects": Table(
        pa.schema([("stage", pa.string()), _IMAGE_ID, _SOURCE, ("reason", pa.string())])
    ),
}

# Rows of the result logs. The first column is the key.
FILE_HASH_RESULT = pa.schema([("stamp", pa.string()), ("digest", pa.string())])
PIXELS_RESULT = pa.schema([_IMAGE_ID, *_SIZE, *_PIXELS])
CAPTION_RESULT = pa.schema([_IMAGE_ID, *_CAPTION])
EDGES_RESULT = TABLES["edges"].schema
TRAINING_RESULT = TABLES["training"].schema
SCORES_RESULT = pa.schema(
    [
        ("fingerprint", pa.string()),
        ("images", pa.int64()),
        ("scores", pa.list_(pa.struct(_SCORE))),
        ("unreadable", pa.list_(pa.struct([_IMAGE_ID, ("reason", pa.string())]))),
    ]
)
