/* Resize: linear interpolation of (n, h, w, c) along w and then h, and perhaps a function of each pixel.
 *
 * A task is a band of rows, a span of columns and some channels. It keeps the two source rows that it last
 * interpolated along w, so nothing but the result reaches memory. */
#include "axis.h"

enum { RESIZE_OUT, RESIZE_X, ROW_PAIRS, ROW_FRACTIONS, COLUMN_PAIRS, COLUMN_FRACTIONS, RESIZE_VIEWS };
enum { RESIZE_CHANNELS = 128, RESIZE_ROW_FLOATS = 2048, MAX_SOURCE_FLOATS = 1 << 24 };

typedef struct {
    size_t band, span, channels;
    size_t area; /* floats that each row has room for */
    bool planar; /* whether rows lie as [channel][column] */
} resize_plan;

typedef struct {
    size_t batch, column, columns, channel, channels;
    size_t pitch; /* of a planar row's channels */
} resize_part;

/* The source columns from the least to the greatest that these pairs name. */
static size_t reach_of(const uint32_t *pairs, size_t count, size_t *first) {
    uint32_t low = UINT32_MAX, high = 0;
    for (size_t i = 0; i < 2 * count; i++) {
        low = pairs[i] < low ? pairs[i] : low;
        high = pairs[i] > high ? pairs[i] : high;
    }
    *first = low;
    return high - low + 1;
}

static bt_block pixels_at(const bt_worker *worker, const bt_view *v, resize_part at, size_t row) {
    return bt_matrix_at(worker, v, bt_along(v, 0, at.batch) + bt_along(v, 1, row), at.column, at.columns,
                        at.channel, bt_min(at.channels, v->shape[3]));
}

/* `scratch` holds a row, and then the source pixels. */
static void stretch_row(const bt_step *step, const bt_worker *worker, resize_part at, size_t row, float *out,
                        float *scratch) {
    const resize_plan *p = step->plan;
    const bt_view *v = step->views;
    bt_lerp_args args = {.x = scratch + p->area,
                         .channels = at.channels,
                         .count = at.columns,
                         .pairs = (const uint32_t *)bt_at(worker, &v[COLUMN_PAIRS], 0) + 2 * at.column,
                         .fractions = (const float *)bt_at(worker, &v[COLUMN_FRACTIONS], 0) + at.column};
    resize_part source = at;
    source.columns = reach_of(args.pairs, at.columns, &args.first);
    source.column = args.first;
    bt_block block = pixels_at(worker, &v[RESIZE_X], source, row);
    bt_kernel(worker->kernels, load)(&block, scratch + p->area, at.channels);
    memset(scratch + p->area + source.columns * at.channels, 0, BT_COLUMNS * sizeof(float));
    bt_kernel(worker->kernels, lerp_pixels)(&args, p->planar ? scratch : out);
    if (!p->planar) return;
    if (at.columns < at.pitch) memset(out, 0, at.channels * at.pitch * sizeof *out);
    block = bt_turned(bt_float_block(scratch, at.columns, at.channels, at.channels));
    bt_load_any(worker, &block, out, at.pitch, NULL);
}

static void run_resize(const bt_step *step, bt_worker *worker, size_t task) {
    const resize_plan *p = step->plan;
    const bt_view *v = step->views, *out = &v[RESIZE_OUT];
    size_t depth = v[RESIZE_X].shape[3], layers = bt_divide_up(depth, p->channels);
    size_t spans = bt_divide_up(out->shape[2], p->span), bands = bt_divide_up(out->shape[1], p->band);
    resize_part at = {.batch = task / layers / spans / bands,
                      .column = task / layers % spans * p->span,
                      .channel = task % layers * p->channels};
    at.columns = bt_min(p->span, out->shape[2] - at.column);
    at.channels = bt_min(p->channels, depth - at.channel);
    at.pitch = p->planar ? bt_round_up(at.columns, BT_COLUMNS) : at.columns;

    const uint32_t *pairs = (const uint32_t *)bt_at(worker, &v[ROW_PAIRS], 0);
    const float *fractions = (const float *)bt_at(worker, &v[ROW_FRACTIONS], 0);
    float *rows = (float *)worker->scratch, *result = rows + 2 * p->area, *spare = result + p->area;
    size_t held[2] = {SIZE_MAX, SIZE_MAX}, first = task / layers / spans % bands * p->band;
    for (size_t y = first; y < bt_min(first + p->band, out->shape[1]); y++) {
        const float *ends[2];
        for (size_t side = 0; side < 2; side++) {
            size_t row = pairs[2 * y + side], other = pairs[2 * y + 1 - side];
            size_t slot = held[0] == row ? 0 : held[1] == row || held[0] == other;
            if (held[slot] != row) stretch_row(step, worker, at, row, rows + slot * p->area, spare);
            held[slot] = row;
            ends[side] = rows + slot * p->area;
        }
        bt_kernel(worker->kernels, lerp)(ends[0], ends[1], fractions[y], result, at.channels * at.pitch);
        bt_block block = pixels_at(worker, out, at, y);
        if (p->planar)
            bt_finish_tile(worker, (bt_then)step->parameters[0],
                           (bt_axis_tile){result, spare, at.channels, at.pitch}, bt_turned(block));
        else
            bt_kernel(worker->kernels, store)(&block, result, at.channels);
    }
}

static bt_status prepare_resize(bt_step *step, bt_model *model) {
    const bt_view *v = step->views;
    const size_t *out = v[RESIZE_OUT].shape, *x = v[RESIZE_X].shape;
    BT_REQUIRE_KNOWN(step, step->parameters[0] < BT_THENS, "then");
    bt_then then = (bt_then)step->parameters[0];
    BT_REQUIRE(step,
               v[RESIZE_OUT].rank == 4 && v[RESIZE_X].rank == 4 && out[0] == x[0] &&
                   out[3] == (then == BT_THEN_ARGMAX ? 1 : x[3]),
               "wrong shapes");
    BT_TRY(bt_check_lerp(step, &v[ROW_PAIRS], x[1], out[1]));
    BT_TRY(bt_check_lerp(step, &v[COLUMN_PAIRS], x[2], out[2]));

    resize_plan p = {.band = bt_min(bt_max(out[1] / 8, 16), 64),
                     .channels = then ? x[3] : bt_min(x[3], RESIZE_CHANNELS),
                     .planar = then || (x[3] > 1 && v[RESIZE_OUT].strides[2] == 1)};
    BT_REQUIRE(step, p.channels <= BT_MAX_AXIS && x[2] <= MAX_SOURCE_FLOATS / p.channels, "bad size");
    p.span =
        p.planar ? bt_tile_columns(p.channels, out[2]) : bt_even_part(out[2], RESIZE_ROW_FLOATS / p.channels);
    p.area = bt_round_up(p.span * p.channels, BT_COLUMNS) + BT_COLUMNS;
    size_t reach = 0, first;
    for (size_t column = 0; column < out[2]; column += p.span)
        reach = bt_max(reach, reach_of((const uint32_t *)bt_constant(&v[COLUMN_PAIRS]) + 2 * column,
                                       bt_min(p.span, out[2] - column), &first));
    step->run = run_resize;
    step->tasks =
        out[0] * bt_divide_up(out[1], p.band) * bt_divide_up(out[2], p.span) * bt_divide_up(x[3], p.channels);
    step->scratch_bytes = (4 * p.area + reach * p.channels + BT_COLUMNS) * sizeof(float);
    return bt_keep_plan(step, model, &p, sizeof p);
}

BT_INTERNAL const bt_operator bt_resize_operator = {
    .name = "resize", .prepare = prepare_resize, .min_views = RESIZE_VIEWS, .max_views = RESIZE_VIEWS};
