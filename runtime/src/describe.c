/* What callers can ask about a model. */
#include "model.h"

static bt_status no_such(const char *what, size_t index) {
    return bt_fail(BT_ERROR_ARGUMENT,
                   "the model is NULL or has no %s %zu. bt_model_describe gives the count.", what, index);
}

bt_status bt_model_describe(const bt_model *model, bt_model_info *info) {
    if (!model) return bt_fail(BT_ERROR_ARGUMENT, "bt_model_describe needs a model.");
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
        .arena_bytes = model->arena_bytes,
        .weight_bytes = model->allocated_bytes,
        .states = model->state_count,
        .state_bytes = model->state_bytes,
    };
    return bt_write_info(info, &ours, sizeof ours);
}

static bt_status describe(const bt_tensor *t, const bt_view *stored, bt_tensor_info *info) {
    bt_tensor_info ours = {
        .name = t->name,
        .rank = t->rank,
        .dtype = t->dtype,
        .bytes = t->bytes,
        .stored_dtype = stored ? stored->dtype : t->dtype,
        .stored_bytes = stored ? stored->count * stored->element : t->bytes,
        .scale = stored                ? stored->scale
                 : t->space == BT_PORT ? 0
                                       : t->scale,
        .zero_point = stored ? stored->zero_point : t->zero_point,
    };
    if (ours.scale != 0) {
        ours.dtype = BT_FLOAT32;
        ours.bytes = t->count * sizeof(float);
    }
    memcpy(ours.shape, t->shape, sizeof ours.shape);
    return bt_write_info(info, &ours, sizeof ours);
}

bt_status bt_model_input(const bt_model *model, size_t index, bt_tensor_info *info) {
    if (!model || index >= model->input_count - model->state_count) return no_such("input", index);
    return describe(model->ports[index].tensor, model->ports[index].stored, info);
}

bt_status bt_model_output(const bt_model *model, size_t index, bt_tensor_info *info) {
    if (!model || index >= model->output_count - model->state_count) return no_such("output", index);
    const bt_port *port = &model->ports[model->input_count + index];
    return describe(port->tensor, port->stored, info);
}

bt_status bt_model_state(const bt_model *model, size_t index, bt_tensor_info *info) {
    if (!model || index >= model->state_count) return no_such("state", index);
    return describe(model->ports[model->input_count - model->state_count + index].tensor, NULL, info);
}

bt_status bt_model_tensor(const bt_model *model, size_t index, bt_tensor_info *info) {
    if (!model || index >= model->activation_count) return no_such("tensor", index);
    return describe(&model->tensors[index], NULL, info);
}

bt_status bt_model_layer(const bt_model *model, size_t index, bt_layer_info *info) {
    if (!model || index >= model->step_count) return no_such("layer", index);
    const bt_step *step = &model->steps[index];
    bt_layer_info ours = {
        .name = step->name, .kernel = step->kernel, .macs = step->macs, .multiplies = step->multiplies};
    return bt_write_info(info, &ours, sizeof ours);
}
