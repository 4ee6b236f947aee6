/* Running at the caller's sizes: the plan that they take, and the padding between the two. */
#ifndef BT_PLANS_H
#define BT_PLANS_H

#include "model.h"

/* A plan, and the caller's value for each of its named sizes. */
typedef struct {
    const bt_model *plan;
    size_t sizes[BT_MAX_DIMS];
} bt_choice;

/* A plan, or NULL, at its own sizes. */
bt_choice bt_unpadded(const bt_model *plan);

/* Changes one size, and takes the smallest plan that fits. A failure changes nothing. */
bt_status bt_choose(bt_choice *choice, const char *name, size_t size);

/* The values that a size has among the plans, from the least. Returns their count. */
size_t bt_listed(const bt_model *model, size_t dim, size_t values[BT_MAX_PLANS]);

/* The shape of a port as the caller holds it. Returns its count of elements. */
size_t bt_own_shape(const bt_choice *choice, const bt_port *port, size_t shape[BT_MAX_RANK]);

/* The bytes of a port's padded form in any plan, or 0 if it is never padded. */
size_t bt_padded_bytes(const bt_model *model, size_t port);

/* Pads an input with zeros, or cuts an output. With `raw`, both forms hold stored values. */
void bt_pad(const bt_choice *choice, const bt_port *port, bool raw, char *own, char *padded);

/* In describe.c. */
bt_status bt_describe_port(const bt_choice *choice, bool input, size_t index, bt_tensor_info *info);

#endif
