#include "state.h"

#include "finite.h"

static const bt_tensor *state_input(const bt_model *model, size_t index) {
    return model->ports[model->input_count - model->state_count + index].tensor;
}

static const bt_tensor *state_output(const bt_model *model, size_t index) {
    return model->ports[model->input_count + model->output_count - model->state_count + index].tensor;
}

static size_t aligned_bytes(const bt_tensor *t) { return bt_round_up(t->bytes, BT_CACHE_LINE); }

uint64_t bt_state_copy_bytes(const bt_model *model) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < model->state_count; i++) bytes += aligned_bytes(state_input(model, i));
    return bytes;
}

void bt_state_bind(const bt_model *model, bt_state state, char **data) {
    for (size_t i = 0, at = 0; i < model->state_count; at += aligned_bytes(state_input(model, i++))) {
        data[state_input(model, i) - model->tensors] = state.current + at;
        data[state_output(model, i) - model->tensors] = state.next + at;
    }
}

bt_status bt_check_frame(const bt_tensor *input, const void *values) {
    if (is_finite(input, values)) return BT_OK;
    return bt_fail(BT_ERROR_VALUE,
                   "input '%.200s' holds NaN or infinity. The state is as it was: skip the frame or mend it.",
                   input->name);
}

bt_status bt_state_advance(const bt_model *model, bt_state *state) {
    for (size_t i = 0, at = 0; i < model->state_count; at += aligned_bytes(state_input(model, i++)))
        if (!is_finite(state_input(model, i), state->next + at))
            return bt_fail(BT_ERROR_VALUE,
                           "state '%.200s' would hold NaN or infinity, and is left as it was. Check the "
                           "values that it came from, or reset it.",
                           state_input(model, i)->name);
    *state = (bt_state){.current = state->next, .next = state->current};
    return BT_OK;
}

static bt_status check_size(const bt_model *model, const void *data, size_t bytes) {
    if (bytes == model->state_bytes && (data || !bytes)) return BT_OK;
    return bt_fail(BT_ERROR_ARGUMENT, "the buffer for the state is NULL or has %zu bytes. It needs %zu.",
                   bytes, model->state_bytes);
}

bt_status bt_state_read(const bt_model *model, bt_state state, bt_buffer to) {
    BT_TRY(check_size(model, to.data, to.bytes));
    for (size_t i = 0, at = 0, packed = 0; i < model->state_count; i++) {
        const bt_tensor *t = state_input(model, i);
        memcpy((char *)to.data + packed, state.current + at, t->bytes);
        at += aligned_bytes(t);
        packed += t->bytes;
    }
    return BT_OK;
}

bt_status bt_state_restore(const bt_model *model, bt_state *state, const void *from, size_t bytes) {
    BT_TRY(check_size(model, from, bytes));
    for (size_t i = 0, at = 0, packed = 0; i < model->state_count; i++) {
        const bt_tensor *t = state_input(model, i);
        memcpy(state->next + at, (const char *)from + packed, t->bytes);
        at += aligned_bytes(t);
        packed += t->bytes;
    }
    return bt_state_advance(model, state);
}
