"""The largest model that bittrue accepts. runtime/src/model.h holds the same figures."""

MAX_NODES = 100_000
MAX_RANK = 8
MAX_TENSOR_BYTES = 1 << 30
MAX_CANDIDATES = 1 << 22  # of a selection
MAX_HEAD_ELEMENTS = 1 << 24  # of one head's keys or values, in an Attention
MAX_FOLDED_BYTES = 1 << 28
MAX_ARENA_BYTES = (1 << 31) - 1
MAX_PLANS = 32  # of one model: the combinations of --dim's values
MAX_DIMS = 8  # the names that such a model keeps
