/* Rank, RankIntegers, Suppress and Find: each writes the int64 indices of the elements that it selects. */
#include "ops.h"

#include <math.h>

enum { MAX_CANDIDATES = 1 << 22 }; /* it bounds the scratch */

static void put(const bt_worker *worker, const bt_view *out, ptrdiff_t offset, int64_t index) {
    *(int64_t *)bt_at(worker, out, offset) = index;
}

/* Up to BT_BLOCK of `n` elements that lie `step` apart, from the one numbered `first`. */
static const float *load_part(const bt_worker *worker, const bt_view *x, ptrdiff_t offset, ptrdiff_t step,
                              size_t first, size_t n) {
    bt_block block =
        bt_block_at(worker, x, offset + (ptrdiff_t)first * step, 1, 0, bt_min(BT_BLOCK, n - first), step);
    return bt_floats(worker, &block, (float *)worker->scratch);
}

/* Larger for a larger value, and among equals for a lower index. No two are equal, so any sort agrees. */
static uint64_t key_of(float value, size_t index) {
    uint32_t bits;
    value = value != value ? -INFINITY : value == 0 ? 0 : value;
    memcpy(&bits, &value, sizeof bits);
    bits = bits >> 31 ? ~bits : bits | 1u << 31;
    return (uint64_t)bits << 32 | (uint32_t)~index;
}

static float value_of(uint64_t key) {
    uint32_t bits = (uint32_t)(key >> 32);
    float value;
    bits = bits >> 31 ? bits << 1 >> 1 : ~bits;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t index_of(uint64_t key) { return ~(uint32_t)key; }

/* Puts `key` at `at` in a heap that has its smallest first, or as far below as it belongs. */
static void sink(uint64_t *heap, size_t size, size_t at, uint64_t key) {
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (heap[child] > key) break;
        heap[at] = heap[child];
    }
    heap[at] = key;
}

static void make_heap(uint64_t *heap, size_t size) {
    for (size_t at = size / 2; at-- > 0;) sink(heap, size, at, heap[at]);
}

/* The scratch holds BT_BLOCK floats, and then keys. */
static uint64_t *keys_in(const bt_worker *worker) {
    return (uint64_t *)((float *)worker->scratch + BT_BLOCK);
}

/* Sorts the keys of the best `k` along x's last axis, of those above any `threshold`. Returns their count. */
static size_t sort_best(const bt_worker *worker, const bt_view *x, ptrdiff_t offset, size_t k,
                        const float *threshold) {
    uint64_t *heap = keys_in(worker);
    size_t n = x->shape[x->rank - 1];
    size_t size = 0;
    bool any = !threshold;
    float bar = any ? 0 : *threshold;
    for (size_t first = 0; first < n; first += BT_BLOCK) {
        const float *values = load_part(worker, x, offset, x->strides[x->rank - 1], first, n);
        for (size_t i = 0; i < bt_min(BT_BLOCK, n - first); i++) {
            if (!(values[i] > bar || any)) continue;
            uint64_t key = key_of(values[i], first + i);
            if (size == k) {
                sink(heap, k, 0, key);
            } else {
                heap[size++] = key;
                if (size < k) continue;
                make_heap(heap, k);
            }
            any = false;
            bar = value_of(heap[0]);
        }
    }
    if (size < k) make_heap(heap, size);
    for (size_t end = size; end-- > 1;) {
        uint64_t key = heap[end];
        heap[end] = heap[0];
        sink(heap, end, 0, key);
    }
    return size;
}

/* ---- Rank: (rows, n) to (rows, k). A task is a row. ---- */

static void run_rank(const bt_step *step, bt_worker *worker, size_t row) {
    const bt_view *out = &step->views[0];
    const bt_view *x = &step->views[1];
    size_t k = sort_best(worker, x, bt_along(x, 0, row), out->shape[1], NULL);
    for (size_t i = 0; i < k; i++)
        put(worker, out, bt_along(out, 0, row) + bt_along(out, 1, i), index_of(keys_in(worker)[i]));
}

static inline bt_status plan_ranking(bt_step *step) {
    const bt_view *out = &step->views[0];
    const bt_view *x = &step->views[1];
    BT_REQUIRE(step,
               out->rank == 2 && x->rank == 2 && out->shape[0] == x->shape[0] && out->shape[1] <= x->shape[1],
               "wrong shapes");
    BT_REQUIRE(step, out->dtype == BT_INT64, "wrong types");
    BT_REQUIRE(step, out->shape[1] <= MAX_CANDIDATES, "bad size");
    step->tasks = x->shape[0];
    step->scratch_bytes = BT_BLOCK * sizeof(float) + out->shape[1] * sizeof(uint64_t);
    return BT_OK;
}

static bt_status prepare_rank(bt_step *step, bt_model *model) {
    (void)model;
    step->run = run_rank;
    return plan_ranking(step);
}

/* ---- RankIntegers: likewise. A value leaves no room for its index in a key, so the heap holds indices. ----
 */

typedef struct {
    const int64_t *wide;
    const int32_t *narrow; /* if those are not set */
    ptrdiff_t step;
    int64_t flip; /* all ones if the least comes first */
} integer_row;

static bool ranks_lower(const integer_row *row, uint64_t i, uint64_t j) {
    ptrdiff_t p = (ptrdiff_t)i * row->step, q = (ptrdiff_t)j * row->step;
    int64_t a = (row->wide ? row->wide[p] : row->narrow[p]) ^ row->flip;
    int64_t b = (row->wide ? row->wide[q] : row->narrow[q]) ^ row->flip;
    return a < b || (a == b && i > j);
}

BT_NOINLINE void sink_index(const integer_row *row, uint64_t *heap, size_t size, size_t at, uint64_t index) {
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && ranks_lower(row, heap[child + 1], heap[child]);
        if (ranks_lower(row, index, heap[child])) break;
        heap[at] = heap[child];
    }
    heap[at] = index;
}

static void run_rankintegers(const bt_step *step, bt_worker *worker, size_t task) {
    const bt_view *out = &step->views[0];
    const bt_view *x = &step->views[1];
    const void *data = bt_at(worker, x, bt_along(x, 0, task));
    integer_row row = {x->dtype == BT_INT64 ? data : NULL, data, x->strides[1],
                       -(int64_t)step->parameters[0]};
    uint64_t *heap = keys_in(worker);
    size_t k = out->shape[1];
    for (size_t at = k; at-- > 0;) sink_index(&row, heap, k, at, at);
    for (size_t i = k; i < x->shape[1]; i++)
        if (ranks_lower(&row, heap[0], i)) sink_index(&row, heap, k, 0, i);
    while (k-- > 0) {
        put(worker, out, bt_along(out, 0, task) + bt_along(out, 1, k), (int64_t)heap[0]);
        sink_index(&row, heap, k, 0, heap[k]);
    }
}

static bt_status prepare_rankintegers(bt_step *step, bt_model *model) {
    (void)model;
    BT_REQUIRE_KNOWN(step, step->parameters[0] <= 1, "parameter");
    BT_REQUIRE(step, step->views[1].dtype == BT_INT32 || step->views[1].dtype == BT_INT64, "wrong types");
    step->run = run_rankintegers;
    return plan_ranking(step);
}

/* ---- Suppress: boxes (batch, n, 4) and scores (batch, classes, n) to (batch, classes, m). ---- */

enum { SUPPRESS_OUT, SUPPRESS_BOXES, SUPPRESS_SCORES, SUPPRESS_OVERLAP, SUPPRESS_THRESHOLD };

typedef struct {
    float low[2], high[2], area;
} box;

static box box_of(const float *v, bool centered) {
    box b;
    for (size_t axis = 0; axis < 2; axis++) {
        float p = v[axis];
        float q = v[axis + 2];
        b.low[axis] = centered ? p - q / 2 : p < q ? p : q;
        b.high[axis] = centered ? p + q / 2 : p < q ? q : p;
    }
    b.area = (b.high[0] - b.low[0]) * (b.high[1] - b.low[1]);
    return b;
}

static float shared_length(const box *a, const box *b, size_t axis) {
    float high = a->high[axis] < b->high[axis] ? a->high[axis] : b->high[axis];
    return high - (a->low[axis] > b->low[axis] ? a->low[axis] : b->low[axis]);
}

/* A NaN in either box reaches its area, and so makes this false. */
static bool overlaps(const box *a, const box *b, float limit) {
    float first = shared_length(a, b, 0);
    float second = shared_length(a, b, 1);
    float shared = first * second;
    return (first > 0) & (second > 0) && shared / (a->area + b->area - shared) > limit;
}

/* A task is one class of one sample. */
static void run_suppress(const bt_step *step, bt_worker *worker, size_t task) {
    const bt_view *out = &step->views[SUPPRESS_OUT];
    const bt_view *boxes = &step->views[SUPPRESS_BOXES];
    const bt_view *scores = &step->views[SUPPRESS_SCORES];
    size_t sample = task / out->shape[1];
    size_t label = task % out->shape[1];
    size_t n = scores->shape[2];
    box *kept = (box *)(keys_in(worker) + n);
    bool all = !step->views[SUPPRESS_THRESHOLD].tensor;
    float threshold = all ? 0 : *load_part(worker, &step->views[SUPPRESS_THRESHOLD], 0, 1, 0, 1);
    float limit = *load_part(worker, &step->views[SUPPRESS_OVERLAP], 0, 1, 0, 1);
    ptrdiff_t from = bt_along(scores, 0, sample) + bt_along(scores, 1, label);
    ptrdiff_t row = bt_along(out, 0, sample) + bt_along(out, 1, label);

    /* The best few boxes mostly fill the output, so more are sorted only if they do not. */
    size_t count = 0;
    size_t tried = 0;
    for (size_t k = bt_min(3 * out->shape[2], n); count < out->shape[2]; k = bt_min(8 * k, n)) {
        size_t size = sort_best(worker, scores, from, k, all ? NULL : &threshold);
        for (; tried < size && count < out->shape[2]; tried++) {
            uint32_t index = index_of(keys_in(worker)[tried]);
            ptrdiff_t at = bt_along(boxes, 0, sample) + bt_along(boxes, 1, index);
            kept[count] = box_of(load_part(worker, boxes, at, boxes->strides[2], 0, 4), step->parameters[0]);
            size_t other = 0;
            while (other < count && !overlaps(&kept[count], &kept[other], limit)) other++;
            if (other == count) put(worker, out, row + bt_along(out, 2, count++), index);
        }
        if (size < k || k == n) break;
    }
    for (; count < out->shape[2]; count++) put(worker, out, row + bt_along(out, 2, count), -1);
}

static bt_status prepare_suppress(bt_step *step, bt_model *model) {
    (void)model;
    const bt_view *views = step->views;
    const size_t *out = views[SUPPRESS_OUT].shape;
    const size_t *boxes = views[SUPPRESS_BOXES].shape;
    const size_t *scores = views[SUPPRESS_SCORES].shape;
    BT_REQUIRE(step,
               views[SUPPRESS_OUT].rank == 3 && views[SUPPRESS_BOXES].rank == 3 &&
                   views[SUPPRESS_SCORES].rank == 3 && boxes[2] == 4 && boxes[0] == out[0] &&
                   scores[0] == out[0] && scores[1] == out[1] && scores[2] == boxes[1] &&
                   out[2] <= boxes[1] && views[SUPPRESS_OVERLAP].count == 1 &&
                   (!views[SUPPRESS_THRESHOLD].tensor || views[SUPPRESS_THRESHOLD].count == 1),
               "wrong shapes");
    BT_REQUIRE(step, views[SUPPRESS_OUT].dtype == BT_INT64, "wrong types");
    BT_REQUIRE(step, boxes[1] <= MAX_CANDIDATES, "bad size");
    BT_REQUIRE_KNOWN(step, step->parameters[0] <= 1, "parameter");
    step->run = run_suppress;
    step->tasks = out[0] * out[1];
    step->scratch_bytes = BT_BLOCK * sizeof(float) + boxes[1] * sizeof(uint64_t) + out[2] * sizeof(box);
    return BT_OK;
}

/* ---- Find: a dense tensor to (its rank, its count of elements), in one task. ---- */

static void run_find(const bt_step *step, bt_worker *worker, size_t task) {
    (void)task;
    const bt_view *out = &step->views[0];
    const bt_view *x = &step->views[1];
    size_t count = 0;
    for (size_t first = 0; first < x->count; first += BT_BLOCK) {
        const float *values = load_part(worker, x, 0, 1, first, x->count);
        for (size_t i = 0; i < bt_min(BT_BLOCK, x->count - first); i++) {
            if (values[i] == 0) continue;
            uint32_t rest = (uint32_t)(first + i);
            for (size_t axis = x->rank; axis-- > 0; rest /= (uint32_t)x->shape[axis])
                put(worker, out, bt_along(out, 0, axis) + bt_along(out, 1, count),
                    rest % (uint32_t)x->shape[axis]);
            count++;
        }
    }
    for (size_t axis = 0; axis < x->rank; axis++)
        for (size_t i = count; i < x->count; i++)
            put(worker, out, bt_along(out, 0, axis) + bt_along(out, 1, i), -1);
}

static bt_status prepare_find(bt_step *step, bt_model *model) {
    (void)model;
    const bt_view *out = &step->views[0];
    const bt_view *x = &step->views[1];
    BT_REQUIRE(step, out->rank == 2 && out->shape[0] == x->rank && out->shape[1] == x->count, "wrong shapes");
    BT_REQUIRE(step, out->dtype == BT_INT64, "wrong types");
    BT_REQUIRE(step, bt_is_dense(x), "its views are not dense");
    step->run = run_find;
    step->tasks = 1;
    step->scratch_bytes = BT_BLOCK * sizeof(float);
    return BT_OK;
}

BT_INTERNAL const bt_operator bt_rank_operator = {
    .name = "rank", .prepare = prepare_rank, .min_views = 2, .max_views = 2};
BT_INTERNAL const bt_operator bt_rankintegers_operator = {
    .name = "rank integers", .prepare = prepare_rankintegers, .min_views = 2, .max_views = 2};
BT_INTERNAL const bt_operator bt_find_operator = {
    .name = "find", .prepare = prepare_find, .min_views = 2, .max_views = 2};
BT_INTERNAL const bt_operator bt_suppress_operator = {.name = "suppress",
                                                      .prepare = prepare_suppress,
                                                      .min_views = 5,
                                                      .max_views = 5,
                                                      .optional = 1 << SUPPRESS_THRESHOLD};
