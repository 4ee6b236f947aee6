/* Layers with too few outputs to fill a vector do several pixels, or several groups, as one. */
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

#ifndef BT_FIRMWARE
enum {
    MOST_FOLDED = 8,
    EPILOGUE_TERMS = 16, /* that take as long as a sum's epilogue, in a whole vector */
};

static conv_weights zeroed_weights(bt_model *model, size_t channels, size_t terms) {
    return (conv_weights){.data = bt_model_allocate(model, channels, terms),
                          .dtype = BT_INT8,
                          .channels = channels,
                          .terms = terms};
}

/* Each output keeps its weights, for its own part of the wider group's inputs. The last group ends with the
 * last input, and so may start within the one before. */
static bt_status merge_groups(bt_model *model, conv_plan *p, size_t count) {
    size_t taps = p->y.kernel * p->x.kernel, inputs = count * p->inputs;
    conv_weights w = zeroed_weights(model, p->weights.channels, taps * inputs);
    if (!w.data) return bt_out_of_memory();
    for (size_t c = 0; c < w.channels; c++) {
        size_t group = c / p->outputs, part = group - bt_min(group / count * count, p->groups - count);
        for (size_t tap = 0; tap < taps; tap++)
            bt_read_weights(&p->weights, c, tap * p->inputs, p->inputs, BT_INT8,
                            (char *)w.data + c * w.terms + tap * inputs + part * p->inputs);
    }
    p->weights = w;
    p->groups = bt_divide_up(p->groups, count);
    p->inputs = inputs;
    p->outputs *= count;
    return BT_OK;
}

static size_t folded_kernel(const bt_axis *x, size_t count) { return x->kernel + (count - 1) * x->stride; }

/* Each pixel's weights go in its part of the wider window. */
static bt_status fold_pixels(bt_model *model, conv_plan *p, size_t count) {
    size_t run = p->x.kernel * p->inputs, line = folded_kernel(&p->x, count) * p->inputs;
    conv_weights w = zeroed_weights(model, count * p->outputs, p->y.kernel * line);
    if (!w.data) return bt_out_of_memory();
    for (size_t c = 0; c < w.channels; c++)
        for (size_t i = 0; i < p->y.kernel; i++)
            bt_read_weights(&p->weights, c % p->outputs, i * run, run, BT_INT8,
                            (char *)w.data + c * w.terms + i * line +
                                c / p->outputs * p->x.stride * p->inputs);
    p->weights = w;
    p->x.out /= count;
    p->x.kernel = folded_kernel(&p->x, count);
    p->x.stride *= count;
    p->outputs *= count;
    p->out_pitch *= count;
    p->residual_pitch *= count;
    return BT_OK;
}

/* Cycles for each pixel. Weights keep their bound if they move by whole lanes. */
static float folded_cost(const conv_plan *p, const bt_speeds *speeds, const bt_gemm *gemm, size_t count) {
    bt_bound bound = gemm->bound;
    while (count > 1 && p->inputs % bt_bound_span(bound)) bound--;
    float rate = gemm->input != BT_INT16 && speeds->bytes[bound] > 0 ? speeds->bytes[bound] : speeds->int16;
    size_t outputs = count * p->outputs, width = bt_round_up(outputs, gemm->lanes);
    size_t terms = bt_round_up(p->y.kernel * folded_kernel(&p->x, count) * p->inputs, gemm->step);
    size_t epilogue = outputs < gemm->lanes ? 3 * EPILOGUE_TERMS
                      : outputs < width     ? 3 * EPILOGUE_TERMS / 2
                                            : EPILOGUE_TERMS;
    float sharing = width == gemm->lanes ? 1.15f : 1; /* one vector shares no load of an input */
    return (float)width * (sharing * (float)terms + (float)epilogue) / (float)count / rate;
}

static size_t pixels_to_fold(const conv_plan *p, const bt_speeds *speeds, const bt_gemm *gemm) {
    bool dense = p->groups == 1 && p->x.dilation == 1 && p->in_pitch == p->inputs &&
                 p->out_pitch == p->outputs && (!p->residual_pitch || p->residual_pitch == p->outputs);
    size_t best = 1;
    for (size_t count = 2; dense && count <= MOST_FOLDED && count * p->outputs <= BT_MAX_CHANNELS; count++)
        if (p->x.out % count == 0 && folded_kernel(&p->x, count) <= 2 * MOST_FOLDED + p->x.kernel &&
            folded_cost(p, speeds, gemm, count) < 0.95f * folded_cost(p, speeds, gemm, best))
            best = count;
    return best;
}

/* The new weights of zero would show beside a float's infinity, so this is for integers. */
bt_status bt_widen_conv(bt_model *model, bt_dtype input, conv_plan *p, const bt_gemm **gemm) {
    size_t groups = bt_min(p->groups, (*gemm)->lanes / p->outputs);
    size_t pixels = pixels_to_fold(p, model->kernels.speeds, *gemm);
    if (!p->integer || bt_max(groups, pixels) < 2 || !bt_weights_are_bytes(&p->weights)) return BT_OK;
    BT_TRY(groups > 1 ? merge_groups(model, p, groups) : fold_pixels(model, p, pixels));
    *gemm = bt_choose_gemm(model, input, &p->weights);
    return BT_OK;
}
#endif
