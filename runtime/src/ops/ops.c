/* The table of operators. */
#include "ops.h"

#include <stdio.h>

/* In an artifact's order, as X(operator, count of parameters). */
#define OPERATORS(X)                                                                                         \
    X(bt_conv, 11)                                                                                           \
    X(bt_matmul, 0)                                                                                          \
    X(bt_pool2d, 12)                                                                                         \
    X(bt_reduce, 1)                                                                                          \
    X(bt_map, 0)                                                                                             \
    X(bt_lookup, 0)                                                                                          \
    X(bt_copy, 0)                                                                                            \
    X(bt_gather, 0)                                                                                          \
    X(bt_lerp, 0)                                                                                            \
    X(bt_lrn, 4)                                                                                             \
    X(bt_pick, 0)                                                                                            \
    X(bt_rank, 0)                                                                                            \
    X(bt_suppress, 1)                                                                                        \
    X(bt_find, 0)                                                                                            \
    X(bt_dense, 1)                                                                                           \
    X(bt_normalize, 2)                                                                                       \
    X(bt_attention, 2)                                                                                       \
    X(bt_recur, 3)                                                                                           \
    X(bt_scatter, 1)

#define DECLARATION(name, count) extern const bt_operator name;
OPERATORS(DECLARATION)

const bt_operator *bt_find_operator(uint32_t kind, size_t *parameter_count) {
#define ROW(name, count) {.op = &name, .parameters = count},
    static const struct {
        const bt_operator *op;
        size_t parameters;
    } rows[] = {OPERATORS(ROW)};
    if (kind >= sizeof rows / sizeof *rows) return NULL;
    *parameter_count = rows[kind].parameters;
    return rows[kind].op;
}

const uint32_t bt_zeros[BT_MAX_CHANNELS] = {0};

void bt_name_kernel(bt_step *step, const char *name, const char *variant) {
    snprintf(step->kernel, sizeof step->kernel, "%s%s%s", name, *variant ? " " : "", variant);
}

bt_status bt_keep_plan(bt_step *step, bt_model *model, const void *plan, size_t size) {
    step->plan = bt_model_allocate(model, 1, size);
    if (!step->plan) return bt_out_of_memory();
    memcpy(step->plan, plan, size);
    return BT_OK;
}
