/* The table of operators. */
#include "ops.h"

BT_INTERNAL const uint32_t bt_zeros[BT_MAX_CHANNELS] = {0};

#ifndef BT_ON_DEVICE
#include <stdio.h>

/* X(operator, count of parameters), in an artifact's order and named for the classes in program/ops.py. */
#define OPERATORS(X)                                                                                         \
    X(bt_conv_operator, 11)                                                                                  \
    X(bt_matmul_operator, 0)                                                                                 \
    X(bt_pool_operator, 12)                                                                                  \
    X(bt_reduce_operator, 1)                                                                                 \
    X(bt_map_operator, 0)                                                                                    \
    X(bt_table_operator, 0)                                                                                  \
    X(bt_copy_operator, 0)                                                                                   \
    X(bt_gather_operator, 0)                                                                                 \
    X(bt_lerp_operator, 0)                                                                                   \
    X(bt_lrn_operator, 4)                                                                                    \
    X(bt_pick_operator, 0)                                                                                   \
    X(bt_rank_operator, 0)                                                                                   \
    X(bt_suppress_operator, 1)                                                                               \
    X(bt_find_operator, 0)                                                                                   \
    X(bt_dense_operator, 1)                                                                                  \
    X(bt_normalize_operator, 2)                                                                              \
    X(bt_attention_operator, 2)                                                                              \
    X(bt_recur_operator, 3)                                                                                  \
    X(bt_scatter_operator, 1)                                                                                \
    X(bt_softmax_operator, 1)                                                                                \
    X(bt_resize_operator, 1)                                                                                 \
    X(bt_moments_operator, 0)                                                                                \
    X(bt_weightedgather_operator, 0)                                                                         \
    X(bt_roialign_operator, 4)                                                                               \
    X(bt_rankintegers_operator, 1)

#define DECLARATION(name, count) extern const bt_operator name;
OPERATORS(DECLARATION)

const bt_operator *bt_operator_of(uint32_t kind, size_t *parameter_count) {
#define ROW(name, count) {.op = &name, .parameters = count},
    static const struct {
        const bt_operator *op;
        size_t parameters;
    } rows[] = {OPERATORS(ROW)};
    if (kind >= sizeof rows / sizeof *rows) return NULL;
    *parameter_count = rows[kind].parameters;
    return rows[kind].op;
}

void bt_name_kernel(bt_step *step, const char *name, const char *variant) {
    snprintf(step->kernel, sizeof step->kernel, "%s%s%s", name, *variant ? " " : "", variant);
}
#endif

bt_status bt_keep_plan(bt_step *step, bt_model *model, const void *plan, size_t size) {
    step->plan = bt_model_allocate(model, 1, size);
    if (!step->plan) return bt_out_of_memory();
    memcpy(step->plan, plan, size);
    return BT_OK;
}
