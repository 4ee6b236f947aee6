/* Normalize: layer or RMS normalization. A task is a few rows. */
#include "rows.h"

enum { NORM_OUT, NORM_X, NORM_WEIGHT, NORM_BIAS, NORM_VIEWS };
enum { TASK_FLOATS = 2 * BT_BLOCK, NORM_MAX_WIDTH = 1 << 24 };

typedef struct {
    const float *weight, *bias;
    size_t rows; /* of a task */
    float epsilon;
} normalize_plan;

static void run_normalize(const bt_step *step, bt_worker *worker, size_t task) {
    const normalize_plan *p = step->plan;
    const bt_view *v = step->views;
    size_t first = task * p->rows, count = bt_min(p->rows, v[NORM_X].shape[0] - first),
           n = v[NORM_X].shape[1];
    float *scratch = (float *)worker->scratch, *results = scratch + p->rows * n;
    bt_block x = bt_matrix_at(worker, &v[NORM_X], 0, first, count, 0, n);
    bt_block out = bt_matrix_at(worker, &v[NORM_OUT], 0, first, count, 0, n);
    bt_rows rows = bt_rows_of(worker, &x, scratch);
    rows.gain = p->weight;
    rows.shift = p->bias;
    bool direct = bt_holds_rows(&out);
    bt_kernel(worker->kernels, normalize)(&rows, step->parameters[1], p->epsilon, direct ? out.data : results,
                                          direct ? out.pitch : (ptrdiff_t)n);
    if (!direct) bt_kernel(worker->kernels, store)(&out, results, n);
}

static bt_status prepare_normalize(bt_step *step, bt_model *model) {
    const bt_view *v = step->views;
    size_t n = v[NORM_X].shape[1];
    BT_REQUIRE(step, v[NORM_X].rank == 2 && bt_same_shape(&v[NORM_X], &v[NORM_OUT]), "wrong shapes");
    BT_REQUIRE(step, n <= NORM_MAX_WIDTH, "bad size");
    BT_REQUIRE(step,
               bt_absent_or_constant(&v[NORM_WEIGHT], BT_FLOAT32, n) &&
                   bt_absent_or_constant(&v[NORM_BIAS], BT_FLOAT32, n),
               "bad constants");
    BT_REQUIRE_KNOWN(step, step->parameters[1] <= 1, "parameter");
    normalize_plan p = {
        .rows = bt_min(n > TASK_FLOATS ? 1 : bt_round_up(TASK_FLOATS / n, 4), v[NORM_X].shape[0])};
    memcpy(&p.epsilon, step->parameters, sizeof p.epsilon);
    BT_TRY(bt_floats_or(model, &v[NORM_WEIGHT], 1, n, &p.weight));
    BT_TRY(bt_floats_or(model, &v[NORM_BIAS], 0, n, &p.bias));
    step->run = run_normalize;
    step->tasks = bt_divide_up(v[NORM_X].shape[0], p.rows);
    step->scratch_bytes = 2 * p.rows * n * sizeof(float);
    return bt_keep_plan(step, model, &p, sizeof p);
}

BT_INTERNAL const bt_operator bt_normalize_operator = {
    .name = "normalize",
    .prepare = prepare_normalize,
    .min_views = NORM_VIEWS,
    .max_views = NORM_VIEWS,
    .optional = 1 << NORM_WEIGHT | 1 << NORM_BIAS,
};
