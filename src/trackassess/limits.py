"""Size limits. A job that exceeds one is refused before it allocates."""

from trackassess.core.errors import LimitError

MAX_ROWS = 200_000_000  # in one table, as read or once aligned to the steps
MAX_IDS = 50_000_000  # in one table
MAX_STEPS = 20_000_000  # in one data set
MAX_CANDIDATE_PAIRS = 300_000_000  # of truth and track rows within a gate, in one job
MAX_CANDIDATE_PAIRS_PER_ROW = 128  # keeps memory proportional to the input
MIN_CANDIDATE_PAIR_LIMIT = 8_000_000  # allowed for any number of rows
MAX_CLUSTER_INTERVALS = 200_000  # contested pairs in one LP of trajectory GOSPA, whose cost is about quadratic
MAX_SIMPLEX_COST = 400_000  # contested pairs x contention, in an LP that the first-order method did not solve
MAX_DECOMPRESSED_BYTES = 16 * 2**30  # of one file


def check_limit(count: float, limit: int, quantity: str, advice: str) -> None:
    """Raise `LimitError`, naming `quantity` and ending with `advice`, if `count` exceeds `limit`."""
    if count > limit:
        raise LimitError(f"{quantity}: {count:,.0f} is beyond the limit of {limit:,}. {advice}")


def get_candidate_pair_limit(row_count: int) -> int:
    """Return the maximum number of candidate pairs in one search over `row_count` rows of both sides."""
    return min(MAX_CANDIDATE_PAIRS, max(MIN_CANDIDATE_PAIR_LIMIT, MAX_CANDIDATE_PAIRS_PER_ROW * row_count))
