/* Conv: checks it, and picks a method and a kernel. */
#include "conv.h"

static bool is_float(bt_dtype dtype) { return dtype == BT_FLOAT32 || dtype == BT_BFLOAT16; }

static bt_status check_conv_operands(const bt_step *step, const conv_plan *p) {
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
                   bt_absent_or_constant(&v[CONV_WEIGHT_ZERO], BT_INT8, channels) &&
                   bt_absent_or_constant(&v[CONV_BIAS], BT_INT32, channels) &&
                   bt_absent_or_constant(&v[CONV_OFFSET], BT_FLOAT32, channels),
               "bad constants");
    BT_REQUIRE(step,
               !v[CONV_TABLE].tensor ||
                   (out->dtype == BT_UINT8 && bt_is_constant(&v[CONV_TABLE], BT_UINT8, 256)),
               "bad table");
    BT_REQUIRE(step, !v[CONV_RESIDUAL].tensor || (bt_same_shape(&v[CONV_RESIDUAL], out) && p->residual_pitch),
               "bad residual");
    BT_REQUIRE(step, p->epilogue.low <= p->epilogue.high, "bad clamp");
    BT_REQUIRE(step,
               p->epilogue.activation
                   ? step->view_count > CONV_GAIN && bt_is_constant(&v[CONV_GAIN], BT_FLOAT32, channels)
                   : step->view_count == CONV_GAIN,
               "bad gain");
    return BT_OK;
}

static bt_status prepare_conv(bt_step *step, bt_model *model) {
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
    memcpy(&p.epilogue.low, &step->parameters[8], sizeof(float));
    memcpy(&p.epilogue.high, &step->parameters[9], sizeof(float));
    uint32_t activation = (uint32_t)step->parameters[10];
    BT_REQUIRE_KNOWN(step, activation <= BT_SWISH && activation != BT_RELU, "activation");
    p.epilogue.activation = (bt_activation)activation;
    BT_TRY(check_conv_operands(step, &p));
    p.weights = bt_weights_of(weights, &v[CONV_WEIGHT_ZERO]);
    step->macs = (uint64_t)out->count * p.weights.terms;

#ifndef BT_FIRMWARE
    if (bt_gemv_pays(step, model, &p)) return bt_plan_gemv(step, model, &p);
#endif
    const bt_gemm *gemm = bt_choose_gemm(model, x->dtype, &p.weights);
    conv_method method = bt_choose_method(&p, x->dtype, model->kernels.speeds, gemm);
    if (BT_USES(DEPTHWISE) && method == CONV_DEPTHWISE) return bt_plan_depthwise(step, model, &p);
    if (BT_SIZED(method == CONV_WINOGRAD, false) && bt_winograd_is_exact(&p))
        return bt_plan_winograd(step, model, &p);
    return bt_plan_gemm(step, model, &p, gemm);
}

BT_INTERNAL const bt_operator bt_conv_operator = {
    .name = "conv",
    .prepare = prepare_conv,
    .min_views = CONV_GAIN,
    .max_views = CONV_VIEWS,
    .optional =
        1 << CONV_WEIGHT_ZERO | 1 << CONV_BIAS | 1 << CONV_OFFSET | 1 << CONV_RESIDUAL | 1 << CONV_TABLE,
    .repacked = 1 << CONV_WEIGHTS | 1 << CONV_MULTIPLIER | 1 << CONV_WEIGHT_ZERO | 1 << CONV_BIAS |
                1 << CONV_OFFSET | 1 << CONV_GAIN,
};
