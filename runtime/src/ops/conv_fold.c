/* A layer with half a vector of channels does two neighbouring pixels as one, with twice the channels. */
#include "conv.h"

bool bt_folds(const conv_plan *p, size_t lanes) {
    size_t channels = p->weights.channels;
    return p->integer && 2 * channels == lanes && p->x.out % 2 == 0 && p->x.dilation == 1 &&
           p->out_pitch == channels && (!p->epilogue.residual_pitch || p->residual_pitch == channels);
}

void bt_fold_outputs(conv_plan *p) {
    size_t channels = p->weights.channels;
    const void *arrays[] = {p->start, p->epilogue.multiplier, p->epilogue.offset, p->epilogue.gain};
    for (size_t i = 0; i < 4 && arrays[i]; i++)
        memcpy((int32_t *)arrays[i] + channels, arrays[i], channels * sizeof(int32_t));
    p->x.out /= 2;
    p->x.kernel += p->x.stride;
    p->x.stride *= 2;
    p->out_pitch *= 2;
    p->residual_pitch *= 2;
    p->epilogue.pitch *= 2;
    p->epilogue.residual_pitch *= 2;
}

bt_status bt_fold_weights(bt_model *model, conv_plan *p) {
    size_t shift = p->x.stride / 2 * p->inputs, line = p->x.kernel * p->inputs, terms = p->y.kernel * line;
    char *folded = bt_model_allocate(model, 2 * p->outputs, terms);
    if (!folded) return bt_out_of_memory();
    for (size_t c = 0; c < 2 * p->outputs; c++)
        for (size_t i = 0; i < p->y.kernel; i++)
            bt_read_weights(&p->weights, c % p->outputs, i * (line - shift), line - shift, BT_INT8,
                            folded + c * terms + i * line + c / p->outputs * shift);
    p->outputs *= 2;
    p->weights = (conv_weights){.data = folded, .dtype = BT_INT8, .channels = p->outputs, .terms = terms};
    return BT_OK;
}
