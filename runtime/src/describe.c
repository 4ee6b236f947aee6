/* What callers can ask about a model. */
#include "plans.h"

static bt_status no_such(const char *what, size_t index) {
    return bt_fail(BT_ERROR_ARGUMENT,
                   "the model is NULL or has no %s %zu. bt_model_describe gives the count.", what, index);
}

bt_status bt_model_describe(const bt_model *model, bt_model_info *info) {
    if (!model) return bt_fail(BT_ERROR_ARGUMENT, "bt_model_describe needs a model.");
    uint64_t runner_bytes = bt_system_bytes(bt_runner_needs(model, 1), BT_FOR_RUNS);
    bt_model_info ours = {
        .name = model->name,
        .version = model->version,
        .recipe = model->recipe,
        .isa = model->kernels.name,
        .id = model->id,
        .inputs = model->input_count - model->state_count,
        .outputs = model->output_count - model->state_count,
        .tensors = model->activation_count,
        .layers = model->step_count,
        .arena_bytes = runner_bytes < SIZE_MAX ? (size_t)runner_bytes : SIZE_MAX,
        .weight_bytes = bt_region_bytes(&model->plans->region),
        .states = model->state_count,
        .state_bytes = model->state_bytes,
        .dims = model->dim_count,
        .plans = model->plan_count,
    };
    return bt_write_info(info, &ours, sizeof ours);
}

bt_status bt_model_dim(const bt_model *model, size_t index, bt_dim_info *info) {
    if (!model || index >= model->dim_count) return no_such("named size", index);
    bt_dim_info ours = {.name = model->dims[index].name, .padded = model->dims[index].padded};
    ours.count = bt_listed(model, index, ours.values);
    return bt_write_info(info, &ours, sizeof ours);
}

/* Without its shape. */
static bt_tensor_info summary(const bt_tensor *t, const bt_view *stored, size_t count) {
    size_t bytes = t->bytes / t->count * count;
    bt_tensor_info ours = {
        .name = t->name,
        .rank = t->rank,
        .dtype = t->dtype,
        .bytes = bytes,
        .stored_dtype = stored ? stored->dtype : t->dtype,
        .stored_bytes = stored ? count * stored->element : bytes,
        .scale = stored                ? stored->scale
                 : t->space == BT_PORT ? 0
                                       : t->scale,
        .zero_point = stored ? stored->zero_point : t->zero_point,
    };
    if (ours.scale != 0) {
        ours.dtype = BT_FLOAT32;
        ours.bytes = count * sizeof(float);
    }
    return ours;
}

static bt_status describe(const bt_tensor *t, bt_tensor_info *info) {
    bt_tensor_info ours = summary(t, NULL, t->count);
    memcpy(ours.shape, t->shape, sizeof ours.shape);
    return bt_write_info(info, &ours, sizeof ours);
}

bt_status bt_describe_port(const bt_choice *choice, bool input, size_t index, bt_tensor_info *info) {
    const bt_model *plan = choice->plan;
    if (!plan || index >= (input ? plan->input_count : plan->output_count) - plan->state_count)
        return no_such(input ? "input" : "output", index);
    const bt_port *port = &plan->ports[input ? index : plan->input_count + index];
    size_t shape[BT_MAX_RANK] = {0};
    bt_tensor_info ours = summary(port->tensor, port->stored, bt_own_shape(choice, port, shape));
    memcpy(ours.shape, shape, sizeof shape);
    for (size_t axis = 0; axis < BT_MAX_RANK; axis++)
        if (port->dims[axis]) ours.dims[axis] = plan->dims[port->dims[axis] - 1].name;
    return bt_write_info(info, &ours, sizeof ours);
}

bt_status bt_model_input(const bt_model *model, size_t index, bt_tensor_info *info) {
    bt_choice choice = bt_unpadded(model);
    return bt_describe_port(&choice, true, index, info);
}

bt_status bt_model_output(const bt_model *model, size_t index, bt_tensor_info *info) {
    bt_choice choice = bt_unpadded(model);
    return bt_describe_port(&choice, false, index, info);
}

bt_status bt_model_state(const bt_model *model, size_t index, bt_tensor_info *info) {
    if (!model || index >= model->state_count) return no_such("state", index);
    return describe(model->ports[model->input_count - model->state_count + index].tensor, info);
}

bt_status bt_model_tensor(const bt_model *model, size_t index, bt_tensor_info *info) {
    if (!model || index >= model->activation_count) return no_such("tensor", index);
    return describe(&model->tensors[index], info);
}

bt_status bt_model_layer(const bt_model *model, size_t index, bt_layer_info *info) {
    if (!model || index >= model->step_count) return no_such("layer", index);
    const bt_step *step = &model->steps[index];
    bt_layer_info ours = {
        .name = step->name, .kernel = step->kernel, .macs = step->macs, .multiplies = step->multiplies};
    return bt_write_info(info, &ours, sizeof ours);
}
