/* Pick: out[p] = x[i[p], j[p], ..., p], with a view of indices for each leading axis of x. */
#include "ops.h"

enum { PICK_OUT, PICK_X, PICK_INDICES };

static size_t last_size(const bt_view *view) { return view->shape[view->rank - 1]; }
static size_t pick_task_rows(const bt_view *out) { return bt_divide_up(4 * BT_BLOCK, last_size(out)); }

/* Where a row starts, counting rows over the view's axes from `first` on. */
static ptrdiff_t row_start(const bt_view *view, size_t first, size_t row) {
    ptrdiff_t offset = 0;
    for (size_t axis = view->rank - 1; axis-- > first; row /= view->shape[axis])
        offset += bt_along(view, axis, row % view->shape[axis]);
    return offset;
}

static int64_t pick_index(const bt_worker *worker, const bt_view *list, ptrdiff_t start, size_t i) {
    const void *at = bt_at(worker, list, start + bt_along(list, list->rank - 1, i));
    return list->dtype == BT_INT32 ? *(const int32_t *)at : *(const int64_t *)at;
}

static bt_status check_pick(const bt_step *step, const bt_worker *worker) {
    for (size_t axis = 0; axis < step->view_count - PICK_INDICES; axis++) {
        const bt_view *list = &step->views[PICK_INDICES + axis];
        for (size_t row = 0; row < list->count / last_size(list); row++) {
            ptrdiff_t start = row_start(list, 0, row);
            for (size_t i = 0; i < last_size(list); i++)
                BT_TRY(bt_check_index(step, pick_index(worker, list, start, i),
                                      step->views[PICK_X].shape[axis]));
        }
    }
    return BT_OK;
}

static void run_pick(const bt_step *step, bt_worker *worker, size_t task) {
    const bt_view *out = &step->views[PICK_OUT];
    const bt_view *x = &step->views[PICK_X];
    const bt_view *lists = &step->views[PICK_INDICES];
    size_t axes = step->view_count - PICK_INDICES;
    size_t end = bt_min((task + 1) * pick_task_rows(out), out->count / last_size(out));
    for (size_t row = task * pick_task_rows(out); row < end; row++) {
        ptrdiff_t starts[BT_MAX_RANK];
        for (size_t axis = 0; axis < axes; axis++) starts[axis] = row_start(&lists[axis], 0, row);
        ptrdiff_t target = row_start(out, 0, row);
        ptrdiff_t source = row_start(x, axes, row);
        for (size_t i = 0; i < last_size(out); i++) {
            ptrdiff_t at = source + bt_along(x, x->rank - 1, i);
            for (size_t axis = 0; axis < axes; axis++)
                at += bt_along(x, axis,
                               bt_wrap(pick_index(worker, &lists[axis], starts[axis], i), x->shape[axis]));
            memcpy(bt_at(worker, out, target + bt_along(out, out->rank - 1, i)), bt_at(worker, x, at),
                   out->element);
        }
    }
}

static bt_status prepare_pick(bt_step *step, bt_model *model) {
    (void)model;
    const bt_view *out = &step->views[PICK_OUT];
    bt_view *x = &step->views[PICK_X];
    size_t axes = step->view_count - PICK_INDICES;
    BT_REQUIRE(step, out->rank > 0 && x->rank == axes + out->rank, "wrong shapes");
    for (size_t axis = axes; axis < x->rank; axis++) {
        if (x->shape[axis] == 1) x->strides[axis] = 0;
        BT_REQUIRE(step, x->shape[axis] == 1 || x->shape[axis] == out->shape[axis - axes], "wrong shapes");
        x->shape[axis] = out->shape[axis - axes];
    }
    BT_REQUIRE(step, out->dtype == x->dtype, "wrong types");
    for (const bt_view *list = &step->views[PICK_INDICES]; list < step->views + step->view_count; list++)
        BT_REQUIRE(step, (list->dtype == BT_INT32 || list->dtype == BT_INT64) && bt_same_shape(list, out),
                   "bad indices");
    step->check = check_pick;
    step->run = run_pick;
    step->tasks = bt_divide_up(out->count / last_size(out), pick_task_rows(out));
    return BT_OK;
}

BT_INTERNAL const bt_operator bt_pick_operator = {.name = "pick",
                                                  .prepare = prepare_pick,
                                                  .min_views = PICK_INDICES + 1,
                                                  .max_views = PICK_INDICES + BT_MAX_RANK - 1};
