#include "plans.h"

#include "view.h"

#include <stdio.h>

bt_choice bt_unpadded(const bt_model *plan) {
    bt_choice choice = {.plan = plan};
    if (plan) memcpy(choice.sizes, plan->sizes, sizeof choice.sizes);
    return choice;
}

size_t bt_listed(const bt_model *model, size_t dim, size_t values[BT_MAX_PLANS]) {
    size_t count = 0;
    for (size_t last = 0; last < model->plans->sizes[dim]; last = values[count++]) {
        values[count] = model->plans->sizes[dim];
        for (const bt_model *plan = model->plans; plan < model->plans + model->plan_count; plan++)
            if (plan->sizes[dim] > last) values[count] = bt_min(values[count], plan->sizes[dim]);
    }
    return count;
}

static bt_status refuse(const bt_model *model, size_t dim, size_t size) {
    const char *name = model->dims[dim].name;
    size_t values[BT_MAX_PLANS];
    size_t count = bt_listed(model, dim, values);
    if (model->dims[dim].padded)
        return bt_fail(BT_ERROR_ARGUMENT,
                       "%.100s is %zu, but the model takes from 1 to %zu. Cut the input, or compile with a "
                       "greater --dim.",
                       name, size, values[count - 1]);
    char listed[200] = "";
    for (size_t i = 0, used = 0; i < count; i++, used = strlen(listed))
        snprintf(listed + used, sizeof listed - used, i ? ", %zu" : "%zu", values[i]);
    return bt_fail(
        BT_ERROR_ARGUMENT,
        "%.100s is %zu, but the model takes only %s. Give such an input, or list its size in --dim.", name,
        size, listed);
}

static bool fits(const bt_model *plan, const size_t *sizes) {
    for (size_t dim = 0; dim < plan->dim_count; dim++)
        if (sizes[dim] != plan->sizes[dim] && !(plan->dims[dim].padded && sizes[dim] < plan->sizes[dim]))
            return false;
    return true;
}

bt_status bt_choose(bt_choice *choice, const char *name, size_t size) {
    const bt_model *model = choice->plan->plans;
    size_t dim = 0;
    while (dim < model->dim_count && strcmp(name, model->dims[dim].name) != 0) dim++;
    if (dim == model->dim_count)
        return bt_fail(BT_ERROR_ARGUMENT,
                       "the model has no size named '%.100s'. `bittrue-run MODEL.btm` lists those it has.",
                       name);
    bt_choice wanted = *choice;
    wanted.sizes[dim] = size;
    for (size_t i = model->plan_count; size && i--;) { /* the smallest come last */
        wanted.plan = &model[i];
        if (!fits(wanted.plan, wanted.sizes)) continue;
        *choice = wanted;
        return BT_OK;
    }
    return refuse(model, dim, size);
}

size_t bt_own_shape(const bt_choice *choice, const bt_port *port, size_t shape[BT_MAX_RANK]) {
    size_t count = 1;
    for (size_t axis = 0; axis < port->tensor->rank; axis++) {
        shape[axis] = port->dims[axis] ? choice->sizes[port->dims[axis] - 1] : port->tensor->shape[axis];
        count *= shape[axis];
    }
    return count;
}

size_t bt_padded_bytes(const bt_model *model, size_t port) {
    size_t bytes = 0;
    for (size_t axis = 0; axis < BT_MAX_RANK; axis++) {
        size_t dim = model->ports[port].dims[axis];
        for (size_t i = 0; dim && model->dims[dim - 1].padded && i < model->plan_count; i++)
            bytes = bt_max(bytes, model->plans[i].ports[port].tensor->bytes);
    }
    return bytes;
}

/* Each form is given from one axis on: its memory, its bytes and its sizes. */
typedef struct {
    char *data;
    size_t bytes;
    const size_t *shape;
} form;

static form slice(form whole, size_t index) {
    size_t bytes = whole.bytes / *whole.shape;
    return (form){.data = whole.data + index * bytes, .bytes = bytes, .shape = whole.shape + 1};
}

static void move(form own, form padded, bool inward) {
    if (own.bytes / *own.shape == padded.bytes / *padded.shape)
        memcpy(inward ? padded.data : own.data, inward ? own.data : padded.data, own.bytes);
    else
        for (size_t i = 0; i < *own.shape; i++) move(slice(own, i), slice(padded, i), inward);
}

void bt_pad(const bt_choice *choice, const bt_port *port, bool raw, char *own, char *padded) {
    const bt_tensor *t = port->tensor;
    size_t shape[BT_MAX_RANK];
    size_t count = bt_own_shape(choice, port, shape);
    size_t element = raw ? port->stored->element : bt_element_bytes(t->dtype);
    if (t->is_input && !raw) memset(padded, 0, t->bytes);
    for (size_t i = 0; t->is_input && raw && i < t->count; i++)
        memcpy(padded + i * element, &port->stored->zero_point, element);
    move((form){.data = own, .bytes = count * element, .shape = shape},
         (form){.data = padded, .bytes = t->count * element, .shape = t->shape}, t->is_input);
}
