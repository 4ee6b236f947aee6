/* Scatter: a copy of (..., inner), in which m rows are then replaced or combined with updates, in order. */
#include "ops.h"

enum { SCATTER_OUT, SCATTER_X, SCATTER_INDICES, SCATTER_UPDATES };

enum { REPLACE, ADD, MULTIPLY, MAXIMUM, MINIMUM, COMBINATIONS }; /* numbered as in an artifact */

static bt_status check_scatter(const bt_step *step, const bt_worker *worker) {
    const bt_view *list = &step->views[SCATTER_INDICES];
    const int64_t *indices = (const int64_t *)bt_at(worker, list, 0);
    for (size_t i = 0; i < list->count; i++)
        BT_TRY(bt_check_index(step, indices[i], step->views[SCATTER_X].shape[i % list->shape[1]]));
    return BT_OK;
}

static void combine(const bt_step *step, const bt_worker *worker, size_t target, size_t source, size_t n) {
    static const bt_function functions[] = {
        [ADD] = BT_ADD, [MULTIPLY] = BT_MUL, [MAXIMUM] = BT_MAX, [MINIMUM] = BT_MIN};
    float *result = (float *)worker->scratch;
    bt_block old = bt_block_at(worker, &step->views[SCATTER_OUT], (ptrdiff_t)target, 1, 0, n, 1);
    const float *update = (const float *)bt_at(worker, &step->views[SCATTER_UPDATES], (ptrdiff_t)source);
    bt_kernel(worker->kernels, apply)(functions[step->parameters[0]], old.data, update, update, result, n);
    bt_kernel(worker->kernels, store)(&old, result, n);
}

static void run_scatter(const bt_step *step, bt_worker *worker, size_t task) {
    (void)task;
    const bt_view *v = step->views, *out = &v[SCATTER_OUT];
    const int64_t *indices = (const int64_t *)bt_at(worker, &v[SCATTER_INDICES], 0);
    size_t inner = v[SCATTER_UPDATES].shape[1];
    memcpy(bt_at(worker, out, 0), bt_at(worker, &v[SCATTER_X], 0), out->count * out->element);
    for (size_t source = 0; source < v[SCATTER_UPDATES].count; source += inner) {
        size_t target = 0;
        for (size_t axis = 0; axis + 1 < out->rank; axis++)
            target = target * out->shape[axis] + bt_wrap(*indices++, out->shape[axis]);
        target *= inner;
        if (step->parameters[0] == REPLACE)
            memcpy(bt_at(worker, out, (ptrdiff_t)target),
                   bt_at(worker, &v[SCATTER_UPDATES], (ptrdiff_t)source), inner * out->element);
        else
            for (size_t i = 0; i < inner; i += BT_BLOCK)
                combine(step, worker, target + i, source + i, bt_min(BT_BLOCK, inner - i));
    }
}

static bt_status prepare_scatter(bt_step *step, bt_model *model) {
    (void)model;
    const bt_view *v = step->views, *out = &v[SCATTER_OUT], *list = &v[SCATTER_INDICES],
                  *updates = &v[SCATTER_UPDATES];
    BT_REQUIRE_KNOWN(step, step->parameters[0] < COMBINATIONS, "combination");
    BT_REQUIRE(step,
               out->rank > 1 && bt_same_shape(out, &v[SCATTER_X]) && updates->rank == 2 &&
                   updates->shape[1] == out->shape[out->rank - 1],
               "wrong shapes");
    BT_REQUIRE(step,
               list->dtype == BT_INT64 && list->rank == 2 && list->shape[0] == updates->shape[0] &&
                   list->shape[1] + 1 == out->rank,
               "bad indices");
    BT_REQUIRE(step,
               out->dtype == v[SCATTER_X].dtype && out->dtype == updates->dtype &&
                   (step->parameters[0] == REPLACE || out->dtype == BT_FLOAT32),
               "wrong types");
    for (size_t i = SCATTER_OUT; i <= SCATTER_UPDATES; i++)
        BT_REQUIRE(step, bt_is_dense(&v[i]), "its views are not dense");
    step->check = check_scatter;
    step->run = run_scatter;
    step->tasks = 1;
    step->scratch_bytes = BT_BLOCK * sizeof(float);
    return BT_OK;
}

BT_INTERNAL const bt_operator bt_scatter_operator = {
    .name = "scatter", .prepare = prepare_scatter, .min_views = 4, .max_views = 4};
