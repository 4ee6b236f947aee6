/* Pool: (n, h, w, c) to (n, h', w', c). A task is one row of the output. */
#include "ops.h"

typedef struct {
    bt_window_parameters window;
    uint32_t kernel[2], ceil, reduction;
} pool_parameters;

typedef struct {
    bt_axis y, x;
    bt_reduction reduction;
    size_t channels, in_pitch, out_pitch;
} pool_plan;

typedef struct {
    size_t first, count; /* the taps inside the input; `first` is the coordinate of the first */
    size_t padded;       /* how many lie inside the input or its padding */
} taps;

static size_t taps_before(const bt_axis *axis, ptrdiff_t origin, size_t limit) {
    if (origin >= (ptrdiff_t)limit) return 0;
    size_t left = (size_t)((ptrdiff_t)limit - origin);
    return left > (axis->kernel - 1) * axis->dilation ? axis->kernel : bt_divide_up(left, axis->dilation);
}

static taps taps_of(const bt_axis *axis, size_t out) {
    ptrdiff_t origin = bt_origin(axis, out);
    size_t skipped = taps_before(axis, origin, 0), count = taps_before(axis, origin, axis->in) - skipped;
    return (taps){count ? (size_t)origin + skipped * axis->dilation : 0, count,
                  taps_before(axis, origin, axis->in + axis->after)};
}

/* Large windows go down the columns first, so that those which overlap share that work. */
static bool shares_columns(const pool_plan *p) {
    return p->y.kernel * p->x.kernel > 9 && p->x.kernel > p->x.stride;
}

/* How many outputs from `x` on have the same taps as it has. */
static inline size_t alike(const bt_axis *axis, size_t x, taps t) {
    size_t whole = t.count == axis->kernel ? (axis->in - t.first - bt_reach(axis, 1)) / axis->stride + 1 : 1;
    return bt_min(whole, axis->out - x);
}

static inline float divisor(const pool_plan *p, taps rows, taps columns) {
    return (float)(p->reduction == BT_MEAN ? (uint64_t)rows.count * columns.count
                                           : (uint64_t)rows.padded * columns.padded);
}

static void run_pool_u8(const bt_step *step, bt_worker *worker, size_t task) {
    const pool_plan *p = step->plan;
    taps rows = taps_of(&p->y, task % p->y.out);
    size_t line = p->x.in * p->in_pitch, pitch = p->in_pitch;
    uint8_t *in = (uint8_t *)bt_at(worker, &step->views[1],
                                   (ptrdiff_t)((task / p->y.out * p->y.in + rows.first) * line));
    uint8_t *out = (uint8_t *)bt_at(worker, &step->views[0], (ptrdiff_t)(task * p->x.out * p->out_pitch));
    bt_max_args m = {.in = in,
                     .pixels = p->x.in,
                     .step = pitch,
                     .rows = rows.count,
                     .line = p->y.dilation * line,
                     .columns = 1,
                     .channels = p->channels,
                     .out = (uint8_t *)worker->scratch,
                     .out_pitch = p->channels};
    if (shares_columns(p)) {
        bt_kernel(worker->kernels, max_u8)(&m);
        in = m.out;
        pitch = p->channels;
        m.rows = 1;
    }
    m.pitch = p->x.dilation * pitch;
    m.step = p->x.stride * pitch;
    m.out_pitch = p->out_pitch;
    for (size_t x = 0; x < p->x.out; x += m.pixels) {
        taps t = taps_of(&p->x, x);
        m.pixels = alike(&p->x, x, t);
        m.columns = t.count;
        m.in = in + t.first * pitch;
        m.out = out + x * p->out_pitch;
        bt_kernel(worker->kernels, max_u8)(&m);
    }
}

static void run_pool_f32(const bt_step *step, bt_worker *worker, size_t task) {
    const pool_plan *p = step->plan;
    taps rows = taps_of(&p->y, task % p->y.out);
    float *total = (float *)worker->scratch, *scratch = total + BT_BLOCK;
    for (size_t x = 0; x < p->x.out; x++)
        for (size_t c = 0; c < p->channels; c += BT_BLOCK) {
            taps t = taps_of(&p->x, x);
            size_t n = bt_min(BT_BLOCK, p->channels - c);
            bt_start_fold(p->reduction, total, n);
            for (size_t i = 0; i < rows.count; i++) {
                size_t pixel =
                    (task / p->y.out * p->y.in + rows.first + i * p->y.dilation) * p->x.in + t.first;
                ptrdiff_t pitch = t.count > 1 ? (ptrdiff_t)(p->x.dilation * p->in_pitch) : 0;
                bt_block block = bt_block_at(worker, &step->views[1], (ptrdiff_t)(pixel * p->in_pitch + c),
                                             t.count, pitch, n, 1);
                bt_fold_block(worker, p->reduction, block, total, scratch);
            }
            if (p->reduction == BT_MEAN || p->reduction == BT_PADDED_MEAN) {
                float count = divisor(p, rows, t);
                for (size_t i = 0; i < n; i++) total[i] /= count;
            }
            bt_block out = bt_block_at(worker, &step->views[0],
                                       (ptrdiff_t)((task * p->x.out + x) * p->out_pitch + c), 1, 0, n, 1);
            bt_kernel(worker->kernels, store)(&out, total, n);
        }
}

#ifndef BT_FIRMWARE
/* The same for sums and maxima of floats, several pixels at a time. */
static void run_pool_sums(const bt_step *step, bt_worker *worker, size_t task) {
    const pool_plan *p = step->plan;
    const bt_view *in = &step->views[1];
    taps rows = taps_of(&p->y, task % p->y.out);
    size_t line = p->x.in * p->in_pitch, top = (task / p->y.out * p->y.in + rows.first) * line;
    bt_sum_args s = {.dtype = in->dtype,
                     .greatest = p->reduction == BT_MAXIMUM,
                     .scale = in->scale,
                     .zero_point = in->zero_point,
                     .rows = rows.count,
                     .channels = p->channels,
                     .step = (ptrdiff_t)(p->x.stride * p->in_pitch),
                     .line = (ptrdiff_t)(p->y.dilation * line),
                     .pitch = (ptrdiff_t)(p->x.dilation * p->in_pitch),
                     .totals = (float *)worker->scratch};
    for (size_t x = 0; x < p->x.out; x += s.pixels) {
        taps t = taps_of(&p->x, x);
        s.pixels = bt_min(alike(&p->x, x, t), bt_divide_up(BT_BLOCK, p->channels));
        s.columns = t.count;
        s.in = bt_at(worker, in, (ptrdiff_t)(top + t.first * p->in_pitch));
        bt_start_fold(p->reduction, s.totals, s.pixels * p->channels);
        worker->kernels->lanes->sum_windows(&s);
        if (p->reduction == BT_MEAN || p->reduction == BT_PADDED_MEAN) {
            float count = divisor(p, rows, t);
            for (size_t i = 0; i < s.pixels * p->channels; i++) s.totals[i] /= count;
        }
        bt_block out = bt_block_at(worker, &step->views[0], (ptrdiff_t)((task * p->x.out + x) * p->out_pitch),
                                   s.pixels, (ptrdiff_t)p->out_pitch, p->channels, 1);
        worker->kernels->store(&out, s.totals, p->channels);
    }
}
#endif

#ifndef BT_FIRMWARE
static void run_pool_rows(const bt_step *step, bt_worker *worker, size_t first, size_t end) {
    for (size_t y = first; y < end; y++) step->run(step, worker, y);
}
#endif

static bt_status prepare_pool(bt_step *step, bt_model *model) {
    const bt_view *out = &step->views[0], *in = &step->views[1];
    pool_parameters given;
    memcpy(&given, step->parameters, sizeof given);
    BT_REQUIRE_KNOWN(step, given.reduction <= BT_PADDED_MEAN && given.reduction != BT_ARGMAX, "reduction");
    BT_REQUIRE_KNOWN(step, given.ceil <= 1, "parameter");
    pool_plan p = {.reduction = (bt_reduction)given.reduction,
                   .channels = in->shape[3],
                   .in_pitch = bt_row_pitch(in),
                   .out_pitch = bt_row_pitch(out)};
    BT_TRY(bt_read_window(step, given.kernel[0], given.kernel[1], given.ceil, &p.y, &p.x));
    BT_REQUIRE(step, out->shape[3] == p.channels, "wrong channels");

    /* Within this range of scales, loading and storing a byte gives the same byte. */
    bool same = in->scale == out->scale && in->zero_point == out->zero_point && in->scale < 1e30f;
    bool bytes = p.reduction == BT_MAXIMUM && in->dtype == BT_UINT8 && out->dtype == BT_UINT8 && same;
    step->run = bytes ? run_pool_u8 : run_pool_f32;
    step->tasks = out->shape[0] * p.y.out;
    step->scratch_bytes = bytes ? p.x.in * p.channels : 2 * BT_BLOCK * sizeof(float);
#ifndef BT_FIRMWARE
    bool maxima = p.reduction == BT_MAXIMUM && in->dtype == BT_FLOAT32;
    if (bt_sums_in_lanes(&model->kernels, maxima ? BT_SUM : p.reduction, in->dtype, p.channels)) {
        step->run = run_pool_sums;
        step->scratch_bytes = (BT_BLOCK + p.channels) * sizeof(float);
    }
#endif
    bt_offer_rows(step, &p.y, run_pool_rows);
    bt_name_kernel(step, "pool", bytes ? "u8" : "f32");
    return bt_keep_plan(step, model, &p, sizeof p);
}

BT_INTERNAL const bt_operator bt_pool_operator = {"pool", prepare_pool, 2, 2, 0, 0};
