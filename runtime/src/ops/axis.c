/* Softmax, and Reduce's ArgMax. A long contiguous axis fills vectors itself. Any other goes down the columns
 * of a tile. */
#include "axis.h"

enum { AXIS_TILE_FLOATS = BT_SIZED(2560, 1), LONG_ROW = 48 };

/* Firmware takes a column at a time, and leaves a Reduce as it is. */
#define HOSTED BT_SIZED(true, false)

typedef struct {
    bt_then then;
    size_t columns; /* of a task */
} axis_plan;

size_t bt_tile_columns(size_t n, size_t count) {
    enum { STRIP = 4 * BT_COLUMNS }; /* which kernels are fastest on */
    return HOSTED ? bt_min(bt_round_up(bt_even_part(count, AXIS_TILE_FLOATS / n), STRIP),
                           bt_round_up(count, BT_COLUMNS))
                  : 1;
}

static void store_columns(const bt_worker *worker, bt_axis_tile tile, bt_block out, bool canonical) {
    if (!HOSTED || out.pitch != 1 || out.step <= 1) {
        bt_kernel(worker->kernels, store)(&out, tile.values, tile.pitch);
        return;
    }
    bt_block source = bt_turned(bt_float_block(tile.values, out.rows, tile.pitch, out.width));
    bool direct = canonical && out.dtype == BT_FLOAT32;
    out = bt_turned(out);
    bt_load_any(worker, &source, direct ? out.data : tile.spare, direct ? (size_t)out.pitch : tile.n, NULL);
    if (!direct) bt_kernel(worker->kernels, store)(&out, tile.spare, tile.n);
}

/* Spoils `indices`. */
static void store_indices(const bt_worker *worker, void *indices, bt_block out) {
    const int32_t *in = indices;
    if (HOSTED && out.dtype == BT_INT64 && out.scale == 1 && out.step == 1) {
        for (size_t i = 0; i < out.width; i++) ((int64_t *)out.data)[i] = in[i];
        return;
    }
    for (size_t i = 0; i < out.width; i++)
        memcpy((float *)indices + i, &(float){(float)in[i]}, sizeof(float));
    bt_kernel(worker->kernels, store)(&out, indices, out.width);
}

void bt_finish_tile(const bt_worker *worker, bt_then then, bt_axis_tile tile, bt_block out) {
    if (BT_USES(ARGMAX) && then == BT_THEN_ARGMAX) {
        bt_kernel(worker->kernels, argmax_columns)(tile.values, tile.n, tile.pitch, (int32_t *)tile.spare);
        store_indices(worker, tile.spare, out);
        return;
    }
    if (BT_USES(SOFTMAX) && then)
        bt_kernel(worker->kernels, softmax_columns)(tile.values, tile.n, tile.pitch,
                                                    BT_USES(LOG_SOFTMAX) && then == BT_THEN_LOG_SOFTMAX);
    store_columns(worker, tile, out, then);
}

static bt_block column_of(bt_block b, size_t column) {
    b.data = (char *)b.data + (ptrdiff_t)column * b.step * (ptrdiff_t)bt_element_bytes(b.dtype);
    b.width = 1;
    return bt_turned(b);
}

static void run_long_rows(const bt_worker *worker, bt_then then, bt_block x, bt_block out) {
    size_t n = x.rows;
    float *scratch = (float *)worker->scratch, *results = scratch + n;
    for (size_t i = 0; i < x.width; i++) {
        bt_block row = column_of(x, i), target = column_of(out, i);
        const float *values = bt_floats(worker, &row, scratch);
        if (then == BT_THEN_ARGMAX) {
            bt_kernel(worker->kernels, argmax_row)(values, n, (int32_t *)results + i);
            continue;
        }
        bool direct = bt_holds_rows(&target);
        bt_kernel(worker->kernels, softmax_row)(values, n, then == BT_THEN_LOG_SOFTMAX,
                                                direct ? target.data : results);
        if (!direct) bt_kernel(worker->kernels, store)(&target, results, n);
    }
    if (then == BT_THEN_ARGMAX) store_indices(worker, results, out);
}

static bool has_long_rows(const bt_view *x) {
    return HOSTED && x->shape[1] >= LONG_ROW && (x->strides[1] == 1 || x->shape[2] < 4);
}

static void run_along_axis(const bt_step *step, bt_worker *worker, size_t task) {
    const axis_plan *p = step->plan;
    const bt_view *v = step->views;
    size_t parts = bt_divide_up(v[1].shape[2], p->columns), first = task % parts * p->columns;
    size_t n = v[1].shape[1], count = bt_min(p->columns, v[1].shape[2] - first);
    bt_block blocks[2];
    for (size_t i = 0; i < 2; i++)
        blocks[i] =
            bt_matrix_at(worker, &v[i], bt_along(&v[i], 0, task / parts), 0, v[i].shape[1], first, count);
    if (has_long_rows(&v[1])) {
        run_long_rows(worker, p->then, blocks[1], blocks[0]);
        return;
    }
    float *scratch = (float *)worker->scratch;
    bt_axis_tile tile = {scratch, scratch + n * p->columns, n, bt_round_up(count, BT_COLUMNS)};
    if (count < tile.pitch) memset(tile.values, 0, n * tile.pitch * sizeof(float));
    bt_load_any(worker, &blocks[1], tile.values, tile.pitch, tile.spare);
    bt_finish_tile(worker, p->then, tile, blocks[0]);
}

bt_status bt_plan_along_axis(bt_step *step, bt_model *model, bt_then then) {
    bt_view *out = &step->views[0], *x = &step->views[1];
    if (HOSTED && then == BT_THEN_ARGMAX) {
        out->rank = 3;
        out->shape[2] = out->shape[1], out->strides[2] = out->strides[1];
        out->shape[1] = 1, out->strides[1] = 0;
    }
    for (bt_view *v = out; HOSTED && v <= x && x->shape[2] == 1; v++) {
        v->shape[2] = v->shape[0], v->strides[2] = v->strides[0];
        v->shape[0] = 1;
    }
    size_t n = x->shape[1];
    axis_plan p = {.then = then, .columns = bt_tile_columns(n, x->shape[2])};
    step->scratch_bytes = BT_SIZED(2, 1) * n * p.columns * sizeof(float);
    if (has_long_rows(x)) {
        p.columns = bt_divide_up(AXIS_TILE_FLOATS, n);
        step->scratch_bytes = (n + bt_max(n, p.columns)) * sizeof(float);
    }
    step->run = run_along_axis;
    step->tasks = x->shape[0] * bt_divide_up(x->shape[2], p.columns);
    return bt_keep_plan(step, model, &p, sizeof p);
}

static bt_status prepare_softmax(bt_step *step, bt_model *model) {
    const bt_view *x = &step->views[1];
    BT_REQUIRE(step, x->rank == 3 && bt_same_shape(x, &step->views[0]), "wrong shapes");
    BT_REQUIRE(step, x->shape[1] <= BT_MAX_AXIS, "bad size");
    BT_REQUIRE_KNOWN(step, step->parameters[0] <= 1, "parameter");
    return bt_plan_along_axis(step, model, step->parameters[0] ? BT_THEN_LOG_SOFTMAX : BT_THEN_SOFTMAX);
}

BT_INTERNAL const bt_operator bt_softmax_operator = {
    .name = "softmax", .prepare = prepare_softmax, .min_views = 2, .max_views = 2};
