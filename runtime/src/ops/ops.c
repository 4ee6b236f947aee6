/* The table of operators. */
#include "ops.h"

#include <stdio.h>

extern const bt_operator bt_conv, bt_matmul, bt_pool2d, bt_reduce, bt_map, bt_lookup, bt_copy, bt_gather,
    bt_lerp, bt_lrn;

const bt_operator *bt_find_operator(uint32_t kind) {
    /* Numbered as in an artifact. */
    static const bt_operator *const operators[] = {&bt_conv,   &bt_matmul, &bt_pool2d, &bt_reduce, &bt_map,
                                                   &bt_lookup, &bt_copy,   &bt_gather, &bt_lerp,   &bt_lrn};
    return kind < sizeof operators / sizeof *operators ? operators[kind] : NULL;
}

void bt_name_kernel(bt_step *step, const char *operator, const char * variant) {
    snprintf(step->kernel, sizeof step->kernel, "%s%s%s", operator, * variant ? " " : "", variant);
}

bt_status bt_keep_plan(bt_step *step, bt_model *model, const void *plan, size_t size) {
    if (!(step->plan = bt_model_allocate(model, 1, size))) return bt_out_of_memory();
    memcpy(step->plan, plan, size);
    return BT_OK;
}
