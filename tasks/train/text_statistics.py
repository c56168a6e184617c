"""What training needs to know about the dataset's texts before it starts."""

from typing import TYPE_CHECKING

from infra.catalog import Catalog
from infra.table_files import Row

if TYPE_CHECKING:
    from models.text_sampling import Slot

MAX_USUAL_SLOTS = 16
_USUAL_SHARE = 0.1  # COCO's rare sixth caption must not get a branch of its own

_CAPTIONS = "(select unnest(captions, max_depth := 2) from dataset)"


def usual_slots(db: Catalog) -> list["Slot"]:
    """The slots that many images fill, by view and ordinal. By default each gets a branch."""
    rows = db.rows(
        f"""select view, ordinal from {_CAPTIONS} group by view, ordinal
        qualify count(*) >= ? * max(count(*)) over () order by ordinal, view limit ?""",
        _USUAL_SHARE,
        MAX_USUAL_SLOTS,
    )
    return sorted((row["view"], row["ordinal"]) for row in rows)


def truncation(db: Catalog, context_length: int) -> list[Row]:
    """Per view, the shares of captions and of sentences that the model cannot read to the end."""
    return list(
        db.rows(
            f"""select view,
                avg((len(flatten(sentences)) > $1)::int) as captions,
                sum(len([s for s in sentences if len(s) > $1])) / sum(len(sentences)) as sentences
            from {_CAPTIONS} group by view order by view""",
            context_length - 2,
        )
    )
