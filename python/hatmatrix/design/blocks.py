"""How large the blocks of a pass are."""

# A block that has to be built holds about this many values.
BLOCK_VALUES = 2**21


def rows_per_block(columns: int) -> int:
    """At least twice the columns, so that a block's triangle is smaller than the block."""
    return max(BLOCK_VALUES // columns, 2 * columns)
