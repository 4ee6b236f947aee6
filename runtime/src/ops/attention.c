/* Attention: a task is one head's keys and values, and a panel of its queries.
 *
 * The first product has the keys as its rows and the queries as its channels. So softmax needs no sum across
 * a vector, and the second product reads its results where they lie. */
#include "rows.h"

enum { ATTENTION_OUT, ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_MASK, ATTENTION_VIEWS };
enum { MAX_KEYS = 1 << 16, MAX_HEAD_ELEMENTS = 1 << 24, KEY_BLOCK = BT_SIZED(64, 4) };
enum { FEW_KEYS = 320 };       /* for which a call costs more than the cache that wider panels take */
enum { CACHED_SCORES = 8192 }; /* that stay in L1 from one product to the next */

/* The parts of a thread's scratch. */
typedef enum {
    KEYS,
    VALUES, /* as panels */
    KEY_STEPS,
    VALUE_STEPS,
    KEY_ROWS,   /* where each key is */
    SHARE_RUNS, /* and each group of keys' shares */
    QUERIES,    /* as a panel */
    SCORES,
    MASKS,
    SHARES,
    SUMS,
    FLOATS, /* a block on its way from or to a tensor */
    WORDS,  /* and on to a panel */
    PARTS
} part;

typedef struct {
    const bt_gemm *gemm;
    bool integer;
    float scale, levels;
    size_t element;       /* bytes */
    size_t depth, length; /* the terms of each product */
    size_t group;         /* keys in a run of the second product */
    size_t reach;         /* the channels that one call of a product takes */
    size_t queries, panels;
    size_t at[PARTS];
    float ones[BT_MAX_CHANNELS];
} attention_plan;

typedef struct {
    const bt_step *step;
    const bt_worker *worker;
    const attention_plan *plan;
    size_t batch, head;
} head;

static void *part_of(const head *h, part which) { return h->worker->scratch + h->plan->at[which]; }

static bt_block block_of(const head *h, size_t operand, size_t row, size_t rows, size_t column,
                         size_t columns) {
    const bt_view *view = &h->step->views[operand];
    ptrdiff_t offset = bt_along(view, 0, h->batch) + bt_along(view, 1, h->head);
    return bt_matrix_at(h->worker, view, offset, row, rows, column, columns);
}

static void load_transposed(const head *h, bt_block block, float *out, size_t pitch) {
    bt_block turned = bt_turned(block);
    if (BT_SIZED(turned.dtype == BT_FLOAT32, false))
        bt_load_any(h->worker, &turned, out, pitch, NULL);
    else
        bt_kernel(h->worker->kernels, load)(&turned, out, pitch);
}

static void read_words(const head *h, size_t operand, size_t row, size_t rows, int16_t *out, size_t pitch,
                       float *steps) {
    bt_block block = block_of(h, operand, row, rows, 0, h->step->views[operand].shape[3]);
    bt_rows floats = bt_rows_of(h->worker, &block, part_of(h, FLOATS));
    bt_kernel(h->worker->kernels, to_words)(
        &floats, operand == ATTENTION_V ? (float)BT_WORD_LEVELS : h->plan->levels, out, pitch, steps);
}

/* To [row / group][column][group]. */
BT_INLINE void interleave_rows(size_t group, const int16_t *restrict in, size_t rows, size_t pitch,
                               size_t columns, int16_t *restrict out) {
    for (size_t r = 0; r < rows; r += group, in += group * pitch, out += group * columns)
        for (size_t c = 0; c < columns; c++)
            for (size_t i = 0; i < group; i++) out[c * group + i] = in[i * pitch + c];
}

/* To [column / group][row][group]. */
BT_INLINE void transpose(size_t group, const int16_t *restrict in, size_t rows, size_t columns,
                         int16_t *restrict out) {
    for (size_t c = 0; c < columns; c += group)
        for (size_t r = 0; r < rows; r += BT_QUERY_LANES)
            UNROLLED for (size_t i = 0; i < BT_QUERY_LANES; i++, out += group)
                memcpy(out, in + (r + i) * columns + c, group * sizeof *in);
}

static size_t panel_width(const bt_gemm *gemm, size_t channels, size_t first) {
    return bt_round_up(bt_min(gemm->channels, channels - first), gemm->lanes);
}

static void pack_value_words(const head *h, size_t first, size_t count) {
    const attention_plan *p = h->plan;
    size_t channels = h->step->views[ATTENTION_V].shape[3], pitch = bt_round_up(channels, p->gemm->lanes);
    int16_t *words = part_of(h, WORDS);
    read_words(h, ATTENTION_V, first, count, words, pitch, (float *)part_of(h, VALUE_STEPS) + first);
    for (size_t c = 0; c < channels; c += p->gemm->channels) {
        size_t width = panel_width(p->gemm, channels, c);
        int16_t *out = (int16_t *)part_of(h, VALUES) + c * p->length + first * width;
        if (p->gemm->group == 2)
            interleave_rows(2, words + c, count, pitch, width, out);
        else
            interleave_rows(p->gemm->group, words + c, count, pitch, width, out);
    }
}

/* Whatever follows the last key, or a key's last element, meets zeros. */
static void prepare_head(const head *h) {
    const attention_plan *p = h->plan;
    const bt_view *v = h->step->views;
    size_t keys = v[ATTENTION_K].shape[2], channels = v[ATTENTION_V].shape[3];
    uint32_t *rows = part_of(h, KEY_ROWS);
    for (size_t j = 0; j < keys; j++) rows[j] = (uint32_t)(j * p->depth * p->element);
    if (p->integer) {
        for (size_t j = 0; j < keys; j += KEY_BLOCK) {
            size_t count = bt_min(KEY_BLOCK, keys - j);
            read_words(h, ATTENTION_K, j, count, (int16_t *)part_of(h, KEYS) + j * p->depth, p->depth,
                       (float *)part_of(h, KEY_STEPS) + j);
            pack_value_words(h, j, count);
        }
        return;
    }
    bt_block block = block_of(h, ATTENTION_K, 0, keys, 0, p->depth);
    bt_kernel(h->worker->kernels, load)(&block, part_of(h, KEYS), p->depth);
    for (size_t c = 0; c < channels; c += p->gemm->channels) {
        block = block_of(h, ATTENTION_V, 0, keys, c, bt_min(p->gemm->channels, channels - c));
        bt_kernel(h->worker->kernels, load)(&block, (float *)part_of(h, VALUES) + c * keys,
                                            panel_width(p->gemm, channels, c));
    }
}

static void pack_queries(const head *h, size_t first, size_t count, size_t width, float *steps) {
    const attention_plan *p = h->plan;
    size_t depth = h->step->views[ATTENTION_Q].shape[3];
    void *filled = part_of(h, p->integer ? WORDS : QUERIES);
    if (count < width || depth < p->depth) memset(filled, 0, width * p->depth * p->element);
    if (!p->integer) {
        load_transposed(h, block_of(h, ATTENTION_Q, first, count, 0, depth), filled, width);
        return;
    }
    read_words(h, ATTENTION_Q, first, count, filled, p->depth, steps);
    if (BT_SIZED(p->gemm->group == 2, false)) { /* as floats, whose bits a load keeps */
        for (size_t at = 0, pairs = p->depth / 2; at < width; at += p->gemm->channels) {
            size_t rows = bt_min(p->gemm->channels, width - at);
            load_transposed(h, bt_float_block((float *)filled + at * pairs, rows, pairs, pairs),
                            (float *)part_of(h, QUERIES) + at * pairs, rows);
        }
    } else if (p->gemm->group == 1) {
        transpose(1, filled, width, p->depth, part_of(h, QUERIES));
    } else {
        transpose(p->gemm->group, filled, width, p->depth, part_of(h, QUERIES));
    }
}

static bool has_whole_mask(const bt_view *mask) { return mask->tensor && mask->strides[2]; }

static void load_mask(const head *h, size_t first, size_t count, size_t width) {
    const bt_view *mask = &h->step->views[ATTENTION_MASK];
    size_t keys = h->step->views[ATTENTION_K].shape[2];
    float *out = part_of(h, MASKS);
    if (has_whole_mask(mask)) {
        if (count < width) memset(out, 0, keys * width * sizeof *out);
        load_transposed(h, block_of(h, ATTENTION_MASK, first, count, 0, keys), out, width);
    } else if (mask->tensor) {
        bt_block row = block_of(h, ATTENTION_MASK, 0, 1, 0, keys);
        bt_kernel(h->worker->kernels, load)(&row, out, keys);
    } else {
        memset(out, 0, keys * sizeof *out);
    }
}

static void mix_values(const head *h, size_t first, size_t count, size_t width, const float *steps) {
    const attention_plan *p = h->plan;
    size_t channels = h->step->views[ATTENTION_V].shape[3], run = p->group * p->element;
    uint32_t rows[BT_MAX_CHANNELS], *runs = part_of(h, SHARE_RUNS);
    for (size_t i = 0; i < count; i++) rows[i] = (uint32_t)(i * run);
    for (size_t t = 0; t < p->length / p->group; t++) runs[t] = (uint32_t)(t * width * run);
    bt_gemm_args g = {.a = {.data = part_of(h, p->integer ? SHARES : SCORES),
                            .rows = rows,
                            .runs = runs,
                            .row_count = count,
                            .run_count = p->length / p->group,
                            .run_bytes = run},
                      .start = bt_zeros,
                      .sums = part_of(h, SUMS)};
    for (size_t c = 0; c < channels; c += p->reach) {
        g.width = bt_round_up(bt_min(p->reach, channels - c), p->gemm->lanes);
        g.weights = (char *)part_of(h, VALUES) + c * p->length * p->element;
        p->gemm->run(&g);
        bt_block out = block_of(h, ATTENTION_OUT, first, count, c, bt_min(p->reach, channels - c));
        bt_scale_args scaling = {.sums = g.sums,
                                 .rows = count,
                                 .channels = out.width,
                                 .width = g.width,
                                 .zeros = (const int32_t *)bt_zeros,
                                 .totals = (const int32_t *)bt_zeros,
                                 .steps = steps,
                                 .multiplier = p->ones,
                                 .offset = (const float *)bt_zeros};
        if (p->integer)
            bt_scale_into(h->worker, scaling, out, part_of(h, FLOATS));
        else
            bt_kernel(h->worker->kernels, store)(&out, g.sums, g.width);
    }
}

static void run_attention(const bt_step *step, bt_worker *worker, size_t task) {
    const attention_plan *p = step->plan;
    const bt_view *v = step->views;
    size_t number = task / p->panels, first = task % p->panels * p->queries;
    size_t count = bt_min(p->queries, v[ATTENTION_Q].shape[2] - first),
           width = bt_round_up(count, BT_QUERY_LANES);
    head h = {.step = step,
              .worker = worker,
              .plan = p,
              .batch = number / v[ATTENTION_Q].shape[1],
              .head = number % v[ATTENTION_Q].shape[1]};
    if (worker->prepared != number + 1) prepare_head(&h);
    worker->prepared = number + 1;

    float query_steps[BT_MAX_CHANNELS] = {0}, out_steps[BT_MAX_CHANNELS];
    pack_queries(&h, first, count, width, query_steps);
    p->gemm->run(&(bt_gemm_args){.a = {.data = part_of(&h, KEYS),
                                       .rows = part_of(&h, KEY_ROWS),
                                       .runs = bt_zeros,
                                       .row_count = v[ATTENTION_K].shape[2],
                                       .run_count = 1,
                                       .run_bytes = p->depth * p->element},
                                 .width = width,
                                 .weights = part_of(&h, QUERIES),
                                 .start = bt_zeros,
                                 .sums = part_of(&h, SCORES)});
    load_mask(&h, first, count, width);
    bt_softmax_args args = {.scores = part_of(&h, SCORES),
                            .keys = v[ATTENTION_K].shape[2],
                            .queries = width,
                            .mask = part_of(&h, MASKS),
                            .whole_mask = has_whole_mask(&v[ATTENTION_MASK]),
                            .scale = p->scale,
                            .query_steps = query_steps,
                            .key_steps = part_of(&h, KEY_STEPS),
                            .value_steps = part_of(&h, VALUE_STEPS),
                            .shares = part_of(&h, SHARES),
                            .out_steps = out_steps};
    (p->integer ? bt_kernel(worker->kernels, softmax_words) : bt_kernel(worker->kernels, softmax))(&args);
    mix_values(&h, first, count, width, out_steps);
}

static bt_status check_attention_operands(const bt_step *step) {
    const bt_view *v = step->views;
    const size_t *out = v[ATTENTION_OUT].shape, *q = v[ATTENTION_Q].shape, *k = v[ATTENTION_K].shape,
                 *mask = v[ATTENTION_MASK].shape;
    for (size_t i = 0; i < ATTENTION_VIEWS; i++)
        BT_REQUIRE(step,
                   !v[i].tensor || (v[i].rank == 4 && v[i].shape[0] == out[0] && v[i].shape[1] == out[1]),
                   "wrong rank or batch");
    BT_REQUIRE(step,
               q[2] == out[2] && q[3] == k[3] && k[2] == v[ATTENTION_V].shape[2] &&
                   v[ATTENTION_V].shape[3] == out[3] &&
                   (!v[ATTENTION_MASK].tensor || (mask[2] == q[2] && mask[3] == k[2])),
               "wrong shapes");
    BT_REQUIRE(step, k[2] <= MAX_KEYS && bt_max(k[3], out[3]) <= MAX_HEAD_ELEMENTS / bt_max(k[2], 64),
               "bad size");
    BT_REQUIRE_KNOWN(step, step->parameters[1] <= 1, "parameter");
    return BT_OK;
}

/* The most for which no sum of `depth` products can wrap. */
static float levels_for(size_t depth) {
    uint64_t levels = 0;
    for (uint64_t bit = (BT_WORD_LEVELS + 1) / 2; bit; bit /= 2)
        if ((levels + bit) * (levels + bit) * depth <= INT32_MAX) levels += bit;
    return (float)levels;
}

static size_t lay_out(const bt_view *v, attention_plan *p) {
    size_t channels = bt_round_up(v[ATTENTION_V].shape[3], p->gemm->lanes), scores = p->length * p->queries;
    size_t rows = bt_max(bt_min(KEY_BLOCK, p->length), p->queries);
    size_t block = p->integer ? rows * bt_max(p->depth, channels) : 0;
    const size_t bytes[PARTS] = {
        [KEYS] = p->length * p->depth * p->element,
        [VALUES] = p->length * channels * p->element,
        [KEY_STEPS] = p->length * sizeof(float),
        [VALUE_STEPS] = p->length * sizeof(float),
        [KEY_ROWS] = p->length * sizeof(uint32_t),
        [SHARE_RUNS] = p->length * sizeof(uint32_t),
        [QUERIES] = p->depth * p->queries * p->element,
        [SCORES] = scores * sizeof(float),
        [MASKS] = (has_whole_mask(&v[ATTENTION_MASK]) ? scores : p->length) * sizeof(float),
        [SHARES] = p->integer ? scores * sizeof(int16_t) : 0,
        [SUMS] = p->queries * bt_min(p->reach, channels) * sizeof(float),
        [FLOATS] = block * sizeof(float),
        [WORDS] = block * sizeof(int16_t),
    };
    size_t total = 0;
    for (size_t i = 0; i < PARTS; i++) {
        p->at[i] = total;
        total += bt_round_up(bytes[i], BT_CACHE_LINE);
    }
    return total;
}

static bt_status prepare_attention(bt_step *step, bt_model *model) {
    BT_TRY(check_attention_operands(step));
    const bt_view *v = step->views;
    size_t heads = v[ATTENTION_Q].shape[0] * v[ATTENTION_Q].shape[1], queries = v[ATTENTION_Q].shape[2],
           keys = v[ATTENTION_K].shape[2];
    attention_plan p = {.integer = step->parameters[1], .levels = levels_for(v[ATTENTION_Q].shape[3])};
    memcpy(&p.scale, step->parameters, sizeof p.scale);
    p.gemm = bt_find_gemm(&model->kernels, p.integer ? BT_INT16 : BT_FLOAT32, BT_BOUND_NONE);
    p.element = bt_bytes_of(p.gemm->input);
    p.group = p.integer ? BT_KEY_GROUP : 1;
    p.depth = bt_round_up(v[ATTENTION_Q].shape[3], p.gemm->step);
    p.length = bt_round_up(keys, p.group);
    size_t most = keys * p.gemm->channels > CACHED_SCORES ? 2 * BT_QUERY_LANES : BT_MAX_CHANNELS;
    bool spans = BT_SIZED(p.gemm->spans && p.gemm->group == 2 && keys <= FEW_KEYS, false);
    p.reach = spans ? BT_MAX_CHANNELS : p.gemm->channels;
    p.queries = bt_round_up(bt_even_part(queries, bt_min(most, p.reach)), BT_QUERY_LANES);
    p.panels = bt_divide_up(queries, p.queries);
    for (size_t c = 0; c < BT_MAX_CHANNELS; c++) p.ones[c] = 1;
    step->run = run_attention;
    step->tasks = heads * p.panels;
    step->scratch_bytes = lay_out(v, &p);
    step->macs = ((uint64_t)v[ATTENTION_Q].count + v[ATTENTION_OUT].count) * keys;
    step->multiplies = (uint64_t)heads *
                       ((uint64_t)bt_round_up(queries, BT_QUERY_LANES) * keys * p.depth +
                        (uint64_t)queries * p.length * bt_round_up(v[ATTENTION_V].shape[3], p.gemm->lanes));
    bt_name_kernel(step, "attention", p.gemm->name);
    return bt_keep_plan(step, model, &p, sizeof p);
}

BT_INTERNAL const bt_operator bt_attention_operator = {
    .name = "attention",
    .prepare = prepare_attention,
    .min_views = ATTENTION_VIEWS,
    .max_views = ATTENTION_VIEWS,
    .optional = 1 << ATTENTION_MASK,
};
