/* Conv: checks it, and picks a method and a kernel. */
#include "conv.h"

static bool is_float(bt_dtype dtype) { return dtype == BT_FLOAT32 || dtype == BT_BFLOAT16; }

static bool absent_or_constant(const bt_view *view, bt_dtype dtype, size_t count) {
    return !view->tensor || bt_is_constant(view, dtype, count);
}

static bt_status check_operands(const bt_step *step, const conv_plan *p) {
    const bt_view *v = step->views, *out = &v[CONV_OUT], *weights = &v[CONV_WEIGHTS];
    size_t channels = out->shape[3];
    bt_dtype input = v[CONV_X].dtype;
    BT_REQUIRE(step,
               p->integer ? input == BT_UINT8 || input == BT_INT16
                          : is_float(input) && is_float(weights->dtype) && !v[CONV_BIAS].tensor &&
                                !v[CONV_WEIGHT_ZERO].tensor,
               "wrong types");
    BT_REQUIRE(step,
               bt_is_constant(weights, weights->dtype, weights->count) &&
                   bt_is_constant(&v[CONV_MULTIPLIER], BT_FLOAT32, channels) &&
                   absent_or_constant(&v[CONV_WEIGHT_ZERO], BT_INT8, channels) &&
                   absent_or_constant(&v[CONV_BIAS], BT_INT32, channels) &&
                   absent_or_constant(&v[CONV_OFFSET], BT_FLOAT32, channels),
               "bad constants");
    BT_REQUIRE(step,
               !v[CONV_TABLE].tensor ||
                   (out->dtype == BT_UINT8 && bt_is_constant(&v[CONV_TABLE], BT_UINT8, 256)),
               "bad table");
    BT_REQUIRE(step, !v[CONV_RESIDUAL].tensor || (bt_same_shape(&v[CONV_RESIDUAL], out) && p->residual_pitch),
               "bad residual");
    BT_REQUIRE(step, p->finish.low <= p->finish.high, "bad clamp");
    BT_REQUIRE(step,
               p->finish.activation
                   ? step->view_count > CONV_GAIN && bt_is_constant(&v[CONV_GAIN], BT_FLOAT32, channels)
                   : step->view_count == CONV_GAIN,
               "bad gain");
    return BT_OK;
}

static conv_weights weights_of(const bt_step *step) {
    const bt_view *weights = &step->views[CONV_WEIGHTS], *zeros = &step->views[CONV_WEIGHT_ZERO];
    conv_weights w = {.data = bt_constant(weights),
                      .dtype = weights->dtype,
                      .channels = weights->shape[0],
                      .terms = weights->count / weights->shape[0]};
    for (size_t c = 0; BT_DERIVING && zeros->tensor && c < w.channels; c++)
        if (((const int8_t *)bt_constant(zeros))[c]) w.zeros = bt_constant(zeros);
    return w;
}

/* The fastest product that the input's type and the weights admit. */
static const bt_gemm *choose_gemm(bt_model *model, bt_dtype input, const conv_plan *p) {
    const bt_kernels *kernels = &model->kernels;
    if (input == BT_UINT8 && BT_ANSWER(model, bt_weights_are_bytes(&p->weights))) {
        const bt_gemm *best = bt_find_gemm(kernels, BT_UINT8, BT_BOUND_OCTET);
        if (best && best->bound)
            best = bt_find_gemm(kernels, BT_UINT8, (bt_bound)BT_ANSWER(model, bt_weights_bound(&p->weights)));
        if (best && (!best->symmetric || BT_ANSWER(model, bt_weights_are_symmetric(&p->weights))))
            return best;
    }
    return bt_find_gemm(kernels, p->integer ? BT_INT16 : BT_FLOAT32, BT_BOUND_NONE);
}

static bt_status prepare(bt_step *step, bt_model *model) {
    const bt_view *v = step->views, *out = &v[CONV_OUT], *x = &v[CONV_X], *weights = &v[CONV_WEIGHTS];
    conv_plan p = {.integer = weights->dtype == BT_INT8,
                   .batch = x->shape[0],
                   .inputs = weights->shape[3],
                   .in_pitch = bt_row_pitch(x),
                   .out_pitch = bt_row_pitch(out),
                   .residual_pitch = bt_row_pitch(&v[CONV_RESIDUAL])};
    BT_REQUIRE(step, weights->rank == 4, "wrong rank of weights");
    BT_TRY(bt_read_window(step, weights->shape[1], weights->shape[2], false, &p.y, &p.x));
    p.groups = x->shape[3] / p.inputs;
    BT_REQUIRE(step,
               p.groups * p.inputs == x->shape[3] && weights->shape[0] == out->shape[3] &&
                   out->shape[3] % p.groups == 0,
               "wrong channels");
    p.outputs = out->shape[3] / p.groups;
    memcpy(&p.finish.low, &step->parameters[8], sizeof(float));
    memcpy(&p.finish.high, &step->parameters[9], sizeof(float));
    uint32_t activation = (uint32_t)step->parameters[10];
    BT_REQUIRE_KNOWN(step, activation < BT_ACTIVATIONS, "activation");
    p.finish.activation = (bt_activation)activation;
    BT_TRY(check_operands(step, &p));
    p.weights = weights_of(step);
    step->macs = (uint64_t)out->count * p.weights.terms;

    const bt_gemm *gemm = choose_gemm(model, x->dtype, &p);
    conv_method method = bt_choose_method(&p, x->dtype, model->kernels.speeds, gemm);
    if (method == CONV_DEPTHWISE) return bt_plan_depthwise(step, model, &p);
    if (method == CONV_WINOGRAD && bt_winograd_is_exact(&p)) return bt_plan_winograd(step, model, &p);
    return bt_plan_gemm(step, model, &p, gemm);
}

const bt_operator bt_conv = {
    .name = "conv",
    .prepare = prepare,
    .min_views = CONV_GAIN,
    .max_views = CONV_VIEWS,
    .optional =
        1 << CONV_WEIGHT_ZERO | 1 << CONV_BIAS | 1 << CONV_OFFSET | 1 << CONV_RESIDUAL | 1 << CONV_TABLE,
    .repacked = 1 << CONV_WEIGHTS | 1 << CONV_MULTIPLIER | 1 << CONV_WEIGHT_ZERO | 1 << CONV_BIAS |
                1 << CONV_OFFSET | 1 << CONV_GAIN,
};
