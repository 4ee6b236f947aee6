/* Which method a Conv runs by. The quantizer asks too, so this is the one place that says. */
#include "conv.h"

static bool suits_depthwise(const conv_plan *p) {
    return p->inputs == 1 && p->outputs == 1 && p->groups > 1 && p->y.kernel <= BT_MAX_PLANES &&
           (uint64_t)BT_MAX_LANES * p->x.stride + (uint64_t)(p->x.kernel - 1) * p->x.dilation <=
               CONV_MAX_COLUMNS;
}

static bool is_plain_three(const bt_axis *axis) { return axis->kernel == 3 && axis->stride == 1; }

/* Compares cycles for each pair of an input and an output channel. Winograd's weights are larger, and on a
 * small map they cost more to fetch than its multiplies save. */
static bool winograd_pays(const conv_plan *p, const bt_speeds *speeds, const bt_gemm *direct) {
    float pixels = (float)p->batch * (float)(p->y.out * p->x.out);
    float images = (float)p->batch * (float)(conv_phases(&p->y) * conv_phases(&p->x));
    float squares = images * (float)(conv_squares(&p->y) * conv_squares(&p->x));
    float rate = direct->input == BT_INT16 ? speeds->int16 : speeds->bytes[direct->bound];
    float width = (float)bt_round_up(p->outputs, direct->lanes);
    float folded =
        2 * p->outputs <= direct->lanes ? 0.5f : 1; /* pixels or groups share a vector: see conv_fold.c */
    float plain = 9 * (folded * pixels / rate + (float)bt_bytes_of(direct->weights) / speeds->fetch);
    float products = images * (float)(conv_positions(&p->y) * conv_positions(&p->x)) / speeds->int16;
    float transforms = 36 * squares / speeds->transform * (1 / (float)p->inputs + 1 / width);
    return products + transforms + 72 / speeds->fetch < plain;
}

conv_method bt_choose_method(const conv_plan *p, bt_dtype input, const bt_speeds *speeds,
                             const bt_gemm *direct) {
    if (suits_depthwise(p)) return CONV_DEPTHWISE;
    bool suits = input == BT_UINT8 && p->inputs >= BT_WINOGRAD_INPUTS && is_plain_three(&p->y) &&
                 is_plain_three(&p->x);
    /* Its weights would take eight times the flash. */
    return BT_SIZED(suits, false) && winograd_pays(p, speeds, direct) ? CONV_WINOGRAD : CONV_GEMM;
}

#ifndef BT_FIRMWARE
bt_status bt_conv_method(const bt_conv_shape *given, const char **method) {
    static const char *const names[] = {
        [CONV_GEMM] = "gemm", [CONV_WINOGRAD] = "winograd", [CONV_DEPTHWISE] = "depthwise"};
    static const bt_gemm bounded = {
        .input = BT_UINT8, .weights = BT_INT8, .bound = BT_BOUND_QUAD, .lanes = 8};
    if (!given || !method)
        return bt_fail(BT_ERROR_ARGUMENT, "bt_conv_method needs a shape and a place for the name.");
    bt_conv_shape s;
    BT_TRY(bt_read_options(&s, sizeof s, given));
    conv_plan p = {.batch = s.batch, .groups = s.groups, .inputs = s.inputs, .outputs = s.outputs};
    for (size_t i = 0; i < 2; i++)
        *(i ? &p.x : &p.y) = (bt_axis){.out = s.out[i],
                                       .kernel = s.kernel[i],
                                       .stride = s.strides[i],
                                       .dilation = bt_max(s.dilations[i], 1)};
    *method = names[bt_choose_method(&p, BT_UINT8, &bt_avx2_speeds, &bounded)];
    return BT_OK;
}
#endif
