/* From a Conv's sums to its outputs. */
#include "conv.h"

#include <math.h>

/* Constants in the artifact may be unaligned, so they are copied out. */
static void read_channels(const bt_view *view, size_t channels, void *values) {
    for (size_t c = 0; BT_PRECOMPUTING && view->tensor && c < channels;
         c += view->count) /* a fold repeats them */
        memcpy((char *)values + c * view->element, bt_constant(view), view->count * view->element);
}

static uint8_t byte_bound(float bound, int32_t zero_point) {
    return (uint8_t)fminf(fmaxf(rintf(bound) + (float)zero_point, 0), 255);
}

/* With these limits, every value is finite. For a set with `lanes`, it is also under 2^31 in size. */
static bool only_scales(const bt_view *v, const conv_plan *p, bool lanes) {
    const bt_epilogue *f = &p->epilogue;
    bool plain = p->integer && !v[CONV_OFFSET].tensor && !v[CONV_TABLE].tensor &&
                 fabsf(f->residual_scale) < (lanes ? 0x1p14f : 0x1p40f);
    for (size_t c = 0; c < p->weights.channels; c++) {
        float multiplier = fabsf(f->multiplier[c]), gain = fabsf(f->gain[c]);
        plain &= multiplier < 0x1p40f && gain < 0x1p40f;
        if (f->activation >= BT_LEAKY_RELU) gain = f->activation == BT_SWISH ? 1 : fmaxf(gain, 1);
        plain &= !lanes || multiplier * gain < 0.99f;
    }
    return plain;
}

static bool is_plain(const bt_view *v, const conv_plan *p, bool lanes) {
    const bt_view *residual = &v[CONV_RESIDUAL];
    bt_dtype dtype = p->integer ? BT_UINT8 : BT_FLOAT32;
    if (v[CONV_OUT].dtype != dtype || (residual->tensor && residual->dtype != dtype)) return false;
    if (p->epilogue.activation)
        return p->epilogue.low_byte == 0 && p->epilogue.high_byte == 255 && only_scales(v, p, lanes);
    if (!p->integer) return true;
    /* With small enough scales no value is NaN or past int32, so clamping can wait until after rounding. */
    bool small = !residual->tensor || residual->scale < 1 << 14;
    for (size_t c = 0; c < p->weights.channels; c++) small &= fabsf(p->epilogue.multiplier[c]) < 0.99f;
    return small && !v[CONV_OFFSET].tensor;
}

typedef struct {
    double least, most;
} sum_range;

/* Over all inputs, which lie within 127.5 of the middle one. `start` must still be the bias. */
static sum_range range_of(const bt_view *x, const conv_plan *p, size_t c) {
    double middle = p->start[c] + (127.5 - x->zero_point) * (int32_t)bt_weight_sum(&p->weights, c);
    double reach = 127.5 * bt_weight_size(&p->weights, c);
    return (sum_range){middle - reach, middle + reach};
}

/* The one byte that a ReLU's channel always gives, or -1. Trained networks have such dead channels, with tiny
 * weights and so a bias that is huge in their steps. */
static int constant_byte(sum_range sums, float multiplier) {
    if (sums.least < INT32_MIN || sums.most > INT32_MAX || sums.most - sums.least >= 1 << 23) return -1;
    uint8_t low = byte_bound((float)sums.least * multiplier, 0);
    return low == byte_bound((float)sums.most * multiplier, 0) ? low : -1;
}

/* Proves what it can of the sums and values of any input. */
static void plan_pivot(const bt_view *v, conv_plan *p, const bt_kernels *set, float *multiplier,
                       float *offset) {
    enum { DEEP = 1024 }; /* past so many terms, the epilogue is too small a part to matter */
    if (!p->plain || !p->integer || v[CONV_X].dtype != BT_UINT8 || p->weights.terms > DEEP) return;
    double sums = 0, live_sums = 0, values = 0;
    bool relu = !v[CONV_RESIDUAL].tensor && !v[CONV_OUT].zero_point;
    for (size_t c = 0; c < p->weights.channels; c++) {
        sum_range range = range_of(&v[CONV_X], p, c);
        double sum = fmax(-range.least, range.most);
        relu &= multiplier[c] >= 0;
        sums = fmax(sums, sum);
        if (sum > live_sums && constant_byte(range, multiplier[c]) < 0) live_sums = sum;
        values = fmax(values, sum * fabsf(multiplier[c]));
    }
    if (v[CONV_RESIDUAL].tensor) values += 255 * fabsf(p->epilogue.residual_scale);
    p->epilogue.small = values < INT16_MAX - 1;
    int32_t pivot = set->pivot;
    if (relu && live_sums < 1 << 23 &&
        (pivot == BT_RELU_PIVOT || BT_SIZED(set->both_pivots && p->epilogue.small, false)))
        pivot = BT_RELU_PIVOT;
    else if (pivot == BT_RELU_PIVOT || sums >= 1 << 22)
        return;
    p->epilogue.pivot = pivot;
    for (size_t c = 0; c < p->weights.channels; c++) {
        int byte = pivot == BT_RELU_PIVOT && sums >= 1 << 23
                       ? constant_byte(range_of(&v[CONV_X], p, c), multiplier[c])
                       : -1;
        if (byte >= 0) multiplier[c] = 0;
        p->start[c] = byte >= 0 ? pivot : p->start[c] + pivot;
        if (pivot == BT_RELU_PIVOT) offset[c] = byte >= 0 ? (float)byte : -0x1p23f * multiplier[c];
    }
}

/* Whether the gain is a parameter of the activation, and not a factor after it. */
static bool takes_gain(const bt_epilogue *f) {
    return (BT_MAY_ACTIVATE(BT_LEAKY_RELU) || BT_MAY_ACTIVATE(BT_SWISH)) && f->activation >= BT_LEAKY_RELU;
}

/* What follows an activation needs an offset that changes nothing, and perhaps such a multiplier after it. */
static bt_status plan_identity(bt_model *model, conv_plan *p, size_t padded) {
    size_t count = (1 + takes_gain(&p->epilogue)) * padded;
    float *block = bt_precomputed_block(model, count, sizeof(float));
    if (!block) return bt_out_of_memory();
    for (size_t c = 0; BT_PRECOMPUTING && c < count; c++) block[c] = c < padded ? -0.0f : 1;
    p->identity = block;
    return BT_OK;
}

bt_status bt_plan_epilogue(const bt_step *step, bt_model *model, conv_plan *p, int32_t shift) {
    const bt_view *v = step->views, *out = &v[CONV_OUT], *residual = &v[CONV_RESIDUAL];
    size_t channels = p->weights.channels, padded = bt_round_up(channels, BT_MAX_LANES) + BT_MAX_LANES;
    float *multiplier = bt_precomputed_block(model, (p->epilogue.activation ? 4 : 3) * padded, sizeof(float));
    if (!multiplier) return bt_out_of_memory();
    float *offset = multiplier + padded;
    p->start = (int32_t *)(offset + padded);

    for (size_t c = 0; BT_PRECOMPUTING && c < channels; c++)
        offset[c] = -0.0f; /* the one number that changes nothing when added */
    read_channels(&v[CONV_OFFSET], p->weights.channels, offset);
    read_channels(&v[CONV_MULTIPLIER], p->weights.channels, multiplier);
    read_channels(&v[CONV_BIAS], p->weights.channels, p->start);

    p->epilogue = (bt_epilogue){.multiplier = multiplier,
                                .offset = offset,
                                .pitch = p->out_pitch * out->element,
                                .residual_pitch = p->residual_pitch * residual->element,
                                .residual_scale = residual->scale,
                                .low = p->epilogue.low,
                                .high = p->epilogue.high,
                                .activation = p->epilogue.activation,
                                .zero_point = out->zero_point,
                                .residual_zero_point = residual->zero_point};
    p->epilogue.low_byte = (uint8_t)BT_PRECOMPUTED(model, byte_bound(p->epilogue.low, out->zero_point));
    p->epilogue.high_byte = (uint8_t)BT_PRECOMPUTED(model, byte_bound(p->epilogue.high, out->zero_point));
    bool activated = BT_USES(ACTIVATIONS) && p->epilogue.activation;
    if (activated) {
        read_channels(&v[CONV_GAIN], p->weights.channels, multiplier + 3 * padded);
        p->epilogue.gain = multiplier + 3 * padded;
    }
    p->plain = BT_PRECOMPUTED(model, is_plain(v, p, model->kernels.lanes));
    if (activated && !p->plain) BT_TRY(plan_identity(model, p, padded));
    if (BT_SIZED(p->integer && !p->epilogue.activation && !residual->tensor && !v[CONV_OFFSET].tensor,
                 false)) {
        p->only_scales = true;
        for (size_t c = 0; c < channels; c++) p->only_scales &= fabsf(multiplier[c]) < INFINITY;
    }
    if (BT_PRECOMPUTING && model->kernels.pivot && !p->epilogue.activation)
        plan_pivot(v, p, &model->kernels, multiplier, offset);

    uint32_t zero_point = (uint32_t)(v[CONV_X].zero_point - shift);
    for (size_t c = 0; BT_PRECOMPUTING && p->integer && zero_point && c < channels; c++)
        p->start[c] = (int32_t)((uint32_t)p->start[c] - zero_point * bt_weight_sum(&p->weights, c));
    return BT_OK;
}

bt_epilogue bt_conv_target(const bt_step *step, const bt_worker *worker, conv_patch patch) {
    const bt_view *v = step->views;
    const conv_plan *p = step->plan;
    bt_epilogue f = p->epilogue;
    f.channels = patch.channels;
    f.multiplier += patch.channel;
    f.offset += patch.channel;
    if (f.gain) f.gain += patch.channel;
    f.out = bt_at(worker, &v[CONV_OUT], (ptrdiff_t)(patch.pixel * p->out_pitch + patch.channel));
    if (v[CONV_RESIDUAL].tensor)
        f.residual =
            bt_at(worker, &v[CONV_RESIDUAL], (ptrdiff_t)(patch.pixel * p->residual_pitch + patch.channel));
    if (v[CONV_TABLE].tensor) f.table = (const uint8_t *)bt_at(worker, &v[CONV_TABLE], 0);
    return f;
}

/* The patch's elements of a view, in steps: the multiplier has divided by the scale. */
static bt_block steps_of(const bt_view *view, const char *data, size_t pitch, conv_patch patch) {
    return (bt_block){.data = (char *)data,
                      .rows = patch.pixels,
                      .width = patch.channels,
                      .pitch = (ptrdiff_t)pitch,
                      .step = 1,
                      .dtype = view->dtype,
                      .scale = 1,
                      .zero_point = view->zero_point};
}

/* For any types, in any set. */
BT_INLINE void end_in_passes(const bt_step *step, const bt_kernels *kernels, conv_patch patch, bt_epilogue f,
                             void *sums, size_t width, float *scratch) {
    const conv_plan *p = step->plan;
    if (BT_USES(ACTIVATIONS) && f.activation) {
        bt_kernel(kernels, activate)(&(bt_activate_args){.pixels = patch.pixels,
                                                         .width = width,
                                                         .sums = sums,
                                                         .integer = p->integer,
                                                         .multiplier = f.multiplier,
                                                         .offset = f.offset,
                                                         .activation = f.activation,
                                                         .slopes = takes_gain(&f) ? f.gain : NULL});
        f.multiplier = takes_gain(&f) ? p->identity + (f.offset - f.multiplier) : f.gain;
        f.offset = p->identity;
    }
    if (f.residual) {
        bt_block residual = steps_of(
            &step->views[CONV_RESIDUAL], f.residual,
            BT_SIZED(f.residual_pitch / step->views[CONV_RESIDUAL].element, p->residual_pitch), patch);
        bt_kernel(kernels, load)(&residual, scratch, width);
    }
    bt_kernel(kernels, rescale)(&(bt_rescale_args){.pixels = patch.pixels,
                                                   .width = width,
                                                   .sums = sums,
                                                   .integer = p->integer && !f.activation,
                                                   .residual = f.residual != NULL,
                                                   .multiplier = f.multiplier,
                                                   .offset = f.offset,
                                                   .residual_scale = f.residual_scale,
                                                   .low = f.low,
                                                   .high = f.high,
                                                   .values = scratch});
    bt_block out = steps_of(&step->views[CONV_OUT], f.out,
                            BT_SIZED(f.pitch / step->views[CONV_OUT].element, p->out_pitch), patch);
    bt_kernel(kernels, store)(&out, scratch, width);
}

void bt_conv_epilogue(const bt_step *step, const bt_worker *worker, conv_patch patch, void *sums,
                      size_t width, float *scratch) {
    const conv_plan *p = step->plan;
    const bt_kernels *kernels = worker->kernels;
    bt_epilogue f = bt_conv_target(step, worker, patch);
    if (BT_USES(BYTE_OUTPUTS) && p->plain && p->integer) {
        (BT_USES(ACTIVATIONS) && f.activation
             ? bt_kernel(kernels, requantize_activated)
             : bt_kernel(kernels, requantize))(&f, sums, width, patch.pixels);
        return;
    }
    bt_epilogue_types types = {.integer = p->integer,
                               .out = step->views[CONV_OUT].dtype,
                               .residual = f.residual ? step->views[CONV_RESIDUAL].dtype : BT_UINT8,
                               .only_scales = p->only_scales};
    if (BT_SIZED(kernels->lanes, false) && bt_suits_lanes(types.out) && bt_suits_lanes(types.residual))
        kernels->lanes->any_epilogue(&f, types, sums, width, patch.pixels);
    else
        end_in_passes(step, kernels, patch, f, sums, width, scratch);
    for (size_t x = 0; BT_USES(TABLES) && f.table && x < patch.pixels; x++) {
        uint8_t *bytes = (uint8_t *)f.out + x * f.pitch;
        bt_kernel(kernels, lookup)(bytes, f.table, bytes, patch.channels);
    }
}
