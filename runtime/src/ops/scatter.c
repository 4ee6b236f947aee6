/* Scatter: a copy of (..., inner), in which m rows are then replaced or combined with updates, in order. */
#include "ops.h"

enum { OUT, X, INDICES, UPDATES };

enum { REPLACE, ADD, MULTIPLY, MAXIMUM, MINIMUM, COMBINATIONS }; /* numbered as in an artifact */

static bt_status check(const bt_step *step, const bt_worker *worker) {
    const bt_view *list = &step->views[INDICES];
    const int64_t *indices = (const int64_t *)bt_at(worker, list, 0);
    for (size_t i = 0; i < list->count; i++)
        BT_TRY(bt_check_index(step, indices[i], step->views[X].shape[i % list->shape[1]]));
    return BT_OK;
}

static void combine(const bt_step *step, const bt_worker *worker, size_t target, size_t source, size_t n) {
    static const bt_function functions[] = {
        [ADD] = BT_ADD, [MULTIPLY] = BT_MUL, [MAXIMUM] = BT_MAX, [MINIMUM] = BT_MIN};
    float *result = (float *)worker->scratch;
    bt_block old = bt_block_at(worker, &step->views[OUT], (ptrdiff_t)target, 1, 0, n, 1);
    const float *update = (const float *)bt_at(worker, &step->views[UPDATES], (ptrdiff_t)source);
    worker->kernels->apply(functions[step->parameters[0]], old.data, update, update, result, n);
    worker->kernels->store(&old, result, n);
}

static void run(const bt_step *step, bt_worker *worker, size_t task) {
    (void)task;
    const bt_view *v = step->views, *out = &v[OUT];
    const int64_t *indices = (const int64_t *)bt_at(worker, &v[INDICES], 0);
    size_t inner = v[UPDATES].shape[1];
    memcpy(bt_at(worker, out, 0), bt_at(worker, &v[X], 0), out->count * out->element);
    for (size_t source = 0; source < v[UPDATES].count; source += inner) {
        size_t target = 0;
        for (size_t axis = 0; axis + 1 < out->rank; axis++)
            target = target * out->shape[axis] + bt_wrap(*indices++, out->shape[axis]);
        target *= inner;
        if (step->parameters[0] == REPLACE)
            memcpy(bt_at(worker, out, (ptrdiff_t)target), bt_at(worker, &v[UPDATES], (ptrdiff_t)source),
                   inner * out->element);
        else
            for (size_t i = 0; i < inner; i += BT_BLOCK)
                combine(step, worker, target + i, source + i, bt_min(BT_BLOCK, inner - i));
    }
}

static bt_status prepare(bt_step *step, bt_model *model) {
    (void)model;
    const bt_view *v = step->views, *out = &v[OUT], *list = &v[INDICES], *updates = &v[UPDATES];
    BT_REQUIRE_KNOWN(step, step->parameters[0] < COMBINATIONS, "combination");
    BT_REQUIRE(step,
               out->rank > 1 && bt_same_shape(out, &v[X]) && updates->rank == 2 &&
                   updates->shape[1] == out->shape[out->rank - 1],
               "wrong shapes");
    BT_REQUIRE(step,
               list->dtype == BT_INT64 && list->rank == 2 && list->shape[0] == updates->shape[0] &&
                   list->shape[1] + 1 == out->rank,
               "bad indices");
    BT_REQUIRE(step,
               out->dtype == v[X].dtype && out->dtype == updates->dtype &&
                   (step->parameters[0] == REPLACE || out->dtype == BT_FLOAT32),
               "wrong types");
    for (size_t i = OUT; i <= UPDATES; i++) BT_REQUIRE(step, bt_is_dense(&v[i]), "its views are not dense");
    step->check = check;
    step->run = run;
    step->tasks = 1;
    step->scratch_bytes = BT_BLOCK * sizeof(float);
    return BT_OK;
}

const bt_operator bt_scatter = {.name = "scatter", .prepare = prepare, .min_views = 4, .max_views = 4};
