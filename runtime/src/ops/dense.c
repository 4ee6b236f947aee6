/* Dense: a product by int8 weights, whose rows are each quantized as it runs. */
#include "conv.h"
#include "portable/scalar.h"
#include "rows.h"

enum {
    DENSE_OUT,
    DENSE_X,
    DENSE_WEIGHTS,
    DENSE_MULTIPLIER,
    DENSE_WEIGHT_ZERO,
    DENSE_OFFSET,
    DENSE_GAIN,
    DENSE_SHIFT,
    DENSE_LEAST,
    DENSE_GREATEST,
    DENSE_RESIDUAL,
    DENSE_VIEWS
};

enum {
    DENSE_TILE_BYTES = BT_SIZED(640, 2) << 10, /* of quantized rows, which stay in L2 for every panel */
    MOST_ROWS = BT_SIZED(264, 8),
    BLOCK_FLOATS = 4 * BT_BLOCK, /* that stay in L1 between being measured and being quantized */
    FEWEST_ROWS = 24,            /* for which a thread reads all of the weights */
    MOST_BANDS = 8,
    MAX_INPUTS = 1 << 22,
};

typedef struct {
    const bt_gemm *gemm;
    const char *weights;
    const int32_t *totals;     /* of each output's weights */
    const float *gain, *shift; /* NULL for neither */
    size_t terms, pitch;       /* of a quantized row; the latter in bytes */
    size_t tile_rows, panels;
    size_t span; /* the channels that share one epilogue: a panel, or several */
} dense_plan;

/* Some rows, quantized. */
typedef struct {
    uint32_t offsets[MOST_ROWS];
    float steps[MOST_ROWS];
    int32_t zeros[MOST_ROWS];
} tile_head;

typedef struct {
    tile_head *head;
    char *rows;
    int32_t *sums;
    float *scratch; /* for a block of inputs and a row of bytes, or for a block of residuals and one of
                       outputs */
} dense_scratch;

static size_t sums_count(const dense_plan *p) { return p->tile_rows * p->span; }

static dense_scratch divide_scratch(const dense_plan *p, char *scratch) {
    char *rows = scratch + bt_round_up(sizeof(tile_head), BT_CACHE_LINE);
    int32_t *sums = (int32_t *)(rows + p->tile_rows * p->pitch);
    return (dense_scratch){(tile_head *)scratch, rows, sums, (float *)(sums + sums_count(p))};
}

static size_t rows_in_block(size_t inputs) {
    return bt_min(bt_divide_up(BLOCK_FLOATS, inputs), BT_MAX_LANES);
}

static float widened(const bt_worker *worker, const bt_view *view, size_t row, float end, bool low) {
    if (!view->tensor) return end;
    float given;
    bt_block one = bt_block_at(worker, view, bt_along(view, 0, row), 1, 0, 1, 1);
    bt_kernel(worker->kernels, load)(&one, &given, 1);
    return given != given ? given : low ? minimum(end, given) : maximum(end, given);
}

static void quantize_rows(const bt_step *step, const bt_worker *worker, dense_scratch s, size_t first,
                          size_t count) {
    const dense_plan *p = step->plan;
    const bt_view *x = &step->views[DENSE_X];
    size_t inputs = x->shape[1], block = rows_in_block(inputs);
    bool centered = p->gemm->input == BT_INT8, wide = p->gemm->input == BT_INT16;
    for (size_t r = 0; r < count; r += block) {
        bt_block source = bt_matrix_at(worker, x, 0, first + r, bt_min(block, count - r), 0, inputs);
        bt_bytes_args a = {.rows = bt_rows_of(worker, &source, s.scratch), .flip = centered ? 128 : 0};
        a.rows.gain = p->gain;
        a.rows.shift = p->shift;
        float low[BT_MAX_LANES], high[BT_MAX_LANES], inverses[BT_MAX_LANES];
        int32_t zeros[BT_MAX_LANES];
        bt_kernel(worker->kernels, measure)(&a.rows, low, high);
        for (size_t i = 0; i < a.rows.count; i++) {
            float from = widened(worker, &step->views[DENSE_LEAST], first + r + i, low[i], true);
            float to = widened(worker, &step->views[DENSE_GREATEST], first + r + i, high[i], false);
            s.head->steps[r + i] = usable((to - from) / 255);
            inverses[i] = 1 / s.head->steps[r + i];
            zeros[i] = nearest(-from * inverses[i]) & 255;
            s.head->zeros[r + i] = zeros[i] - a.flip;
            s.head->offsets[r + i] = (uint32_t)((r + i) * p->pitch);
        }
        a.inverses = inverses;
        a.zeros = zeros;
        a.out = wide ? (uint8_t *)(s.scratch + block * inputs) : (uint8_t *)s.rows + r * p->pitch;
        a.pitch = wide ? inputs : p->pitch;
        bt_kernel(worker->kernels, to_bytes)(&a);
        for (size_t i = 0; wide && i < a.rows.count; i++)
            bt_kernel(worker->kernels, widen)(a.out + i * inputs, (int16_t *)(s.rows + (r + i) * p->pitch),
                                              inputs);
    }
}

/* Long rows take several passes, over each of which the weights stay in the nearest cache. Whatever follows a
 * row's last input meets weights of zero. */
static void multiply_rows(const dense_plan *p, bt_gemm_args g) {
    size_t element = bt_bytes_of(p->gemm->input), bytes = p->terms * element;
    bool single = !p->gemm->pass_bytes || g.a.row_count <= p->gemm->rows;
    size_t pass = single ? bytes : bt_round_up(bt_even_part(bytes, p->gemm->pass_bytes), BT_CACHE_LINE);
    for (size_t at = 0; at < bytes; at += g.a.run_bytes) {
        g.a.run_bytes = bt_min(pass, bytes - at);
        p->gemm->run(&g);
        g.a.data += g.a.run_bytes;
        g.weights = (const char *)g.weights +
                    g.a.run_bytes * g.width / BT_SIZED(element / bt_bytes_of(p->gemm->weights), 1);
        g.start = g.sums;
        g.start_pitch = g.width;
    }
}

static const float *floats_from(const bt_worker *worker, const bt_view *view, size_t first) {
    return (const float *)bt_at(worker, view, (ptrdiff_t)first);
}

static void dense_epilogue(const bt_step *step, const bt_worker *worker, dense_scratch s, size_t row,
                           size_t channel, bt_scale_args a) {
    const dense_plan *p = step->plan;
    const bt_view *v = step->views;
    a.zeros = s.head->zeros;
    a.steps = s.head->steps;
    a.totals = p->totals + channel;
    a.multiplier = floats_from(worker, &v[DENSE_MULTIPLIER], channel);
    a.offset =
        v[DENSE_OFFSET].tensor ? floats_from(worker, &v[DENSE_OFFSET], channel) : (const float *)bt_zeros;
    a.activation = (bt_activation)step->parameters[0];
    if (v[DENSE_RESIDUAL].tensor) {
        bt_block block = bt_matrix_at(worker, &v[DENSE_RESIDUAL], 0, row, a.rows, channel, a.channels);
        bt_rows residual = bt_rows_of(worker, &block, s.scratch + sums_count(p));
        a.residual = residual.x;
        a.residual_pitch = residual.pitch;
    }
    bt_scale_into(worker, a, bt_matrix_at(worker, &v[DENSE_OUT], 0, row, a.rows, channel, a.channels),
                  s.scratch);
}

static void run_span(const bt_step *step, const bt_worker *worker, dense_scratch s, size_t first,
                     size_t count, size_t channel) {
    const dense_plan *p = step->plan;
    const bt_gemm *gemm = p->gemm;
    size_t channels = bt_min(p->span, step->views[DENSE_OUT].shape[1] - channel);
    bt_gemm_args g = {
        .a = {.data = s.rows, .rows = s.head->offsets, .runs = bt_zeros, .row_count = count, .run_count = 1},
        .start = bt_zeros};
    size_t most = BT_SIZED(gemm->spans, false) ? p->span : gemm->channels;
    for (size_t c = 0; c < channels; c += most) {
        g.width = bt_round_up(bt_min(most, channels - c), gemm->lanes);
        g.weights = p->weights + (channel + c) * p->terms * bt_bytes_of(gemm->weights);
        g.sums = s.sums + c;
        multiply_rows(p, g);
    }
    dense_epilogue(step, worker, s, first, channel,
                   (bt_scale_args){.sums = s.sums, .rows = count, .channels = channels, .width = g.width});
}

static size_t bands_of(size_t rows, size_t threads) { return bt_min(bt_max(rows / FEWEST_ROWS, 1), threads); }

/* Threads that each take a band of rows keep their own in their own cache, from one layer to the next. Alone,
 * a thread reads the weights as few times as it can. So the count of threads decides what a task is. */
static void run_dense(const bt_step *step, bt_worker *worker, size_t task) {
    const dense_plan *p = step->plan;
    size_t rows = step->views[DENSE_OUT].shape[0],
           bands = bands_of(rows, bt_min(worker->threads, MOST_BANDS));
    size_t tiles = bt_round_up(bt_divide_up(rows, p->tile_rows), bands);
    size_t share = step->tasks / tiles, tile = task / share;
    if (tile >= tiles) return;
    size_t first = (size_t)((uint64_t)rows * tile / tiles);
    size_t count = (size_t)((uint64_t)rows * (tile + 1) / tiles) - first;
    if (!count) return; /* where a tile holds one row, there can be more tiles than rows */
    size_t panel = (size_t)((uint64_t)p->panels * (task % share) / share);
    size_t end = (size_t)((uint64_t)p->panels * (task % share + 1) / share);
    dense_scratch s = divide_scratch(p, worker->scratch);
    for (; panel < end; panel++) {
        if (worker->prepared != tile + 1) quantize_rows(step, worker, s, first, count);
        worker->prepared = tile + 1;
        run_span(step, worker, s, first, count, panel * p->span);
    }
}

static bt_status check_dense_operands(const bt_step *step) {
    const bt_view *v = step->views;
    size_t rows = v[DENSE_X].shape[0], inputs = v[DENSE_X].shape[1], outputs = v[DENSE_OUT].shape[1];
    BT_REQUIRE(step,
               v[DENSE_OUT].rank == 2 && v[DENSE_X].rank == 2 && v[DENSE_WEIGHTS].rank == 2 &&
                   v[DENSE_OUT].shape[0] == rows && v[DENSE_WEIGHTS].shape[0] == outputs &&
                   v[DENSE_WEIGHTS].shape[1] == inputs,
               "wrong shapes");
    BT_REQUIRE(step, inputs <= MAX_INPUTS, "bad size");
    BT_REQUIRE(step,
               bt_is_constant(&v[DENSE_WEIGHTS], BT_INT8, v[DENSE_WEIGHTS].count) &&
                   bt_is_constant(&v[DENSE_MULTIPLIER], BT_FLOAT32, outputs) &&
                   bt_absent_or_constant(&v[DENSE_WEIGHT_ZERO], BT_INT8, outputs) &&
                   bt_absent_or_constant(&v[DENSE_OFFSET], BT_FLOAT32, outputs) &&
                   bt_absent_or_constant(&v[DENSE_GAIN], BT_FLOAT32, inputs) &&
                   bt_absent_or_constant(&v[DENSE_SHIFT], BT_FLOAT32, inputs),
               "bad constants");
    for (size_t i = DENSE_LEAST; i <= DENSE_GREATEST; i++)
        BT_REQUIRE(step, !v[i].tensor || (v[i].rank == 1 && v[i].count == rows), "bad range");
    BT_REQUIRE(step, !v[DENSE_RESIDUAL].tensor || bt_same_shape(&v[DENSE_RESIDUAL], &v[DENSE_OUT]),
               "bad residual");
    BT_REQUIRE_KNOWN(step, step->parameters[0] < BT_DENSE_ACTIVATIONS, "activation");
    return BT_OK;
}

/* The panels, and then the totals. */
static bt_status pack_dense(bt_model *model, const conv_weights *w, dense_plan *p) {
    size_t channel_bytes = p->terms * bt_bytes_of(p->gemm->weights);
    uint64_t bytes = (uint64_t)bt_round_up(w->channels, BT_MAX_LANES) * channel_bytes;
    bool fresh;
    conv_layout layout = {.kernel = p->gemm, .sizes = {0, 1}};
    char *packed = bt_packed_weights(model, w, layout, bytes + w->channels * sizeof(int32_t), &fresh);
    if (!packed) return bt_out_of_memory();
    int32_t *totals = (int32_t *)(packed + bytes);
    for (size_t c = 0; fresh && c < w->channels; c += p->gemm->channels)
        bt_pack_panel(w, p->gemm, c, bt_min(p->gemm->channels, w->channels - c), 0, w->terms,
                      packed + c * channel_bytes);
    for (size_t c = 0; fresh && c < w->channels; c++) totals[c] = (int32_t)bt_weight_sum(w, c);
    p->weights = packed;
    p->totals = totals;
    return BT_OK;
}

static bt_status prepare_dense(bt_step *step, bt_model *model) {
    BT_TRY(check_dense_operands(step));
    const bt_view *v = step->views;
    size_t rows = v[DENSE_X].shape[0], inputs = v[DENSE_X].shape[1], outputs = v[DENSE_OUT].shape[1];
    conv_weights w = bt_weights_of(&v[DENSE_WEIGHTS], &v[DENSE_WEIGHT_ZERO]);
    dense_plan p = {.gemm = bt_choose_gemm(model, BT_UINT8, &w)};
    p.terms = bt_round_up(inputs, p.gemm->step);
    /* An odd count of cache lines, so that the rows of a tile fall in different sets. */
    p.pitch = bt_round_up(p.terms * bt_bytes_of(p.gemm->input), BT_CACHE_LINE) | BT_CACHE_LINE;
    p.tile_rows = bt_even_part(rows, bt_min(DENSE_TILE_BYTES / p.pitch, MOST_ROWS));
    bool one_pass = rows <= p.gemm->rows || p.terms * bt_bytes_of(p.gemm->input) <= p.gemm->pass_bytes;
    p.span = rows == 1 || BT_SIZED(p.gemm->spans && one_pass, false)
                 ? BT_MAX_CHANNELS / p.gemm->channels * p.gemm->channels
                 : p.gemm->channels;
    p.panels = bt_divide_up(outputs, p.span);
    BT_TRY(pack_dense(model, &w, &p));
    if (v[DENSE_GAIN].tensor || v[DENSE_SHIFT].tensor) {
        BT_TRY(bt_floats_or(model, &v[DENSE_GAIN], 1, inputs, &p.gain));
        BT_TRY(bt_floats_or(model, &v[DENSE_SHIFT], 0, inputs, &p.shift));
    }
    step->run = run_dense;
    step->tasks = (bt_divide_up(rows, p.tile_rows) + bands_of(rows, MOST_BANDS) - 1) * p.panels;
    size_t scratch =
        bt_max(2 * sums_count(&p) * sizeof(float), rows_in_block(inputs) * inputs * (sizeof(float) + 1));
    step->scratch_bytes = bt_round_up(sizeof(tile_head), BT_CACHE_LINE) + p.tile_rows * p.pitch +
                          sums_count(&p) * sizeof(int32_t) + scratch;
    step->macs = (uint64_t)v[DENSE_OUT].count * inputs;
    step->multiplies = (uint64_t)rows * bt_round_up(outputs, p.gemm->lanes) * p.terms;
    bt_name_kernel(step, "dense", p.gemm->name);
    return bt_keep_plan(step, model, &p, sizeof p);
}

BT_INTERNAL const bt_operator bt_dense_operator = {
    .name = "dense",
    .prepare = prepare_dense,
    .min_views = DENSE_VIEWS,
    .max_views = DENSE_VIEWS,
    .optional = (1 << DENSE_VIEWS) - (1 << DENSE_WEIGHT_ZERO),
    .repacked = 1 << DENSE_WEIGHTS | 1 << DENSE_WEIGHT_ZERO,
};
