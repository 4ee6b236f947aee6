/* Normalize: layer or RMS normalization. A task is a few rows. */
#include "rows.h"

enum { OUT, X, WEIGHT, BIAS, VIEWS };
enum { TASK_FLOATS = 2 * BT_BLOCK, MAX_WIDTH = 1 << 24 };

typedef struct {
    const float *weight, *bias;
    size_t rows; /* of a task */
    float epsilon;
} normalize_plan;

static void run(const bt_step *step, bt_worker *worker, size_t task) {
    const normalize_plan *p = step->plan;
    const bt_view *v = step->views;
    size_t first = task * p->rows, count = bt_min(p->rows, v[X].shape[0] - first), n = v[X].shape[1];
    float *room = (float *)worker->scratch, *results = room + p->rows * n;
    bt_block x = bt_matrix_at(worker, &v[X], 0, first, count, 0, n);
    bt_block out = bt_matrix_at(worker, &v[OUT], 0, first, count, 0, n);
    bt_rows rows = bt_rows_of(worker, &x, room);
    rows.gain = p->weight;
    rows.shift = p->bias;
    bool direct = bt_holds_rows(&out);
    worker->kernels->normalize(&rows, step->parameters[1], p->epsilon, direct ? out.data : results,
                               direct ? out.pitch : (ptrdiff_t)n);
    if (!direct) worker->kernels->store(&out, results, n);
}

static bt_status prepare(bt_step *step, bt_model *model) {
    const bt_view *v = step->views;
    size_t n = v[X].shape[1];
    BT_REQUIRE(step, v[X].rank == 2 && bt_same_shape(&v[X], &v[OUT]), "wrong shapes");
    BT_REQUIRE(step, n <= MAX_WIDTH, "bad size");
    BT_REQUIRE(step,
               bt_absent_or_constant(&v[WEIGHT], BT_FLOAT32, n) &&
                   bt_absent_or_constant(&v[BIAS], BT_FLOAT32, n),
               "bad constants");
    BT_REQUIRE_KNOWN(step, step->parameters[1] <= 1, "parameter");
    normalize_plan p = {.rows = bt_min(n > TASK_FLOATS ? 1 : bt_round_up(TASK_FLOATS / n, 4), v[X].shape[0])};
    memcpy(&p.epsilon, step->parameters, sizeof p.epsilon);
    BT_TRY(bt_floats_or(model, &v[WEIGHT], 1, n, &p.weight));
    BT_TRY(bt_floats_or(model, &v[BIAS], 0, n, &p.bias));
    step->run = run;
    step->tasks = bt_divide_up(v[X].shape[0], p.rows);
    step->scratch_bytes = 2 * p.rows * n * sizeof(float);
    return bt_keep_plan(step, model, &p, sizeof p);
}

const bt_operator bt_normalize = {
    .name = "normalize",
    .prepare = prepare,
    .min_views = VIEWS,
    .max_views = VIEWS,
    .optional = 1 << WEIGHT | 1 << BIAS,
};
