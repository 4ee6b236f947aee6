/* Conv: checks it, picks a method, and turns that method's sums into outputs. */
#include "conv.h"

#include <math.h>

enum { FEW_TASKS = 24, LONG_SUM = 128 };

static bool is_float(bt_dtype dtype) { return dtype == BT_FLOAT32 || dtype == BT_BFLOAT16; }

static bool absent_or_constant(const bt_view *view, bt_dtype dtype, size_t count) {
    return !view->tensor || bt_is_constant(view, dtype, count);
}

/* Constants in the artifact may be unaligned, so they are copied out. */
static void read_channel(const bt_view *view, size_t channel, void *value) {
    if (view->tensor) memcpy(value, (const char *)bt_constant(view) + channel * view->element, view->element);
}

void bt_conv_integer_weights(const bt_step *step, size_t channel, size_t first, size_t count,
                             int16_t *restrict out) {
    const conv_plan *p = step->plan;
    const int8_t *weights =
        (const int8_t *)bt_constant(&step->views[CONV_WEIGHTS]) + channel * p->terms + first;
    int8_t zero = 0;
    read_channel(&step->views[CONV_WEIGHT_ZERO], channel, &zero);
    for (size_t k = 0; k < count; k++) out[k] = (int16_t)(weights[k] - zero);
}

float bt_conv_float_weight(const bt_step *step, size_t channel, size_t term) {
    const bt_view *weights = &step->views[CONV_WEIGHTS];
    const char *source = (const char *)bt_constant(weights) +
                         (channel * ((conv_plan *)step->plan)->terms + term) * weights->element;
    float value = 0;
    if (weights->dtype == BT_FLOAT32)
        memcpy(&value, source, 4);
    else
        memcpy((char *)&value + 2, source, 2);
    return value;
}

static uint32_t weight_sum(const bt_step *step, size_t channel) {
    size_t terms = ((const conv_plan *)step->plan)->terms;
    const int8_t *weights = (const int8_t *)bt_constant(&step->views[CONV_WEIGHTS]) + channel * terms;
    int8_t zero = 0;
    read_channel(&step->views[CONV_WEIGHT_ZERO], channel, &zero);
    uint32_t sum = 0;
    for (size_t k = 0; k < terms; k++) sum += (uint8_t)(weights[k] + 128);
    return sum - (uint32_t)(zero + 128) * (uint32_t)terms;
}

bt_status bt_conv_allocate(bt_step *step, bt_model *model, size_t run, uint64_t strip_bytes, int32_t shift) {
    conv_plan *p = step->plan;
    size_t channels = p->groups * p->outputs;
    p->run = run, p->run_strips = bt_divide_up(run, BT_STRIP), p->strip_bytes = (size_t)strip_bytes;
    size_t strips = channels / run * p->run_strips;
    p->strips = bt_model_allocate(model, strips, sizeof *p->strips);
    p->weights = strip_bytes <= BT_MAX_ARENA_BYTES ? bt_model_allocate(model, strips, p->strip_bytes) : NULL;
    if (!p->strips || !p->weights) return bt_out_of_memory();

    for (size_t c = 0; c < channels; c++) {
        conv_strip *strip = &p->strips[conv_strip_of(p, c)];
        size_t lane = conv_lane_of(p, c);
        strip->offset[lane] = -0.0f; /* the one number that changes nothing when added */
        read_channel(&step->views[CONV_OFFSET], c, &strip->offset[lane]);
        read_channel(&step->views[CONV_MULTIPLIER], c, &strip->multiplier[lane]);
        p->to_bytes &= fabsf(strip->multiplier[lane]) < 0.99f;
        if (!p->integer) continue;
        uint32_t bias = 0;
        read_channel(&step->views[CONV_BIAS], c, &bias);
        strip->start[lane] =
            (int32_t)(bias - (uint32_t)(step->views[CONV_X].zero_point - shift) * weight_sum(step, c));
    }
    return BT_OK;
}

void bt_conv_divide(bt_step *step, size_t tiles) {
    conv_plan *p = step->plan;
    /* Four strips fill a cache line of 8-bit output, so that threads don't write to the same one. Long sums
     * hide that cost, and a few large tasks would leave a thread waiting for the last. */
    p->task_strips = tiles * p->run_strips < 4 * FEW_TASKS && p->terms >= LONG_SUM ? 2 : 4;
    step->tasks = tiles * bt_divide_up(p->run_strips, p->task_strips);
}

conv_tile bt_conv_tile(const conv_plan *p, size_t index) {
    size_t across = bt_divide_up(p->x.out, p->tile_width), down = bt_divide_up(p->y.out, p->tile_rows);
    size_t image = index / across / down, y = index / across % down * p->tile_rows,
           x = index % across * p->tile_width;
    conv_patch patch = {.pixel = (image * p->y.out + y) * p->x.out + x,
                        .rows = bt_min(p->tile_rows, p->y.out - y),
                        .width = bt_min(p->tile_width, p->x.out - x)};
    return (conv_tile){image, y, x, patch};
}

static bt_pixels pixels_of(const bt_worker *worker, const bt_view *view, size_t pitch, size_t width,
                           size_t pixel, size_t channel) {
    uint8_t *data =
        view->tensor ? (uint8_t *)bt_at(worker, view, (ptrdiff_t)(pixel * pitch + channel)) : NULL;
    return (bt_pixels){data, width * pitch, pitch};
}

void bt_conv_finish(const bt_step *step, const bt_worker *worker, conv_patch patch, float *room) {
    const conv_plan *p = step->plan;
    const conv_strip *strip = &p->strips[patch.strip];
    const bt_view *out = &step->views[CONV_OUT], *residual = &step->views[CONV_RESIDUAL];
    const uint8_t *table =
        step->views[CONV_TABLE].tensor ? (const uint8_t *)bt_at(worker, &step->views[CONV_TABLE], 0) : NULL;
    size_t within = patch.strip % p->run_strips * BT_STRIP,
           channel = patch.strip / p->run_strips * p->run + within;
    size_t channels = bt_min(BT_STRIP, p->run - within);

    if (p->to_bytes) {
        worker->kernels->requantize(&(bt_requantize_args){
            patch.rows, patch.width, channels, patch.sums, patch.sums_line, strip->multiplier,
            pixels_of(worker, out, p->out_pitch, p->x.out, patch.pixel, channel),
            pixels_of(worker, residual, p->residual_pitch, p->x.out, patch.pixel, channel), residual->scale,
            residual->zero_point, out->zero_point, p->low_byte, p->high_byte, table});
        return;
    }
    for (size_t y = 0; y < patch.rows; y++) {
        size_t pixel = patch.pixel + y * p->x.out;
        if (residual->tensor) {
            bt_block block = bt_block_at(worker, residual, (ptrdiff_t)(pixel * p->residual_pitch + channel),
                                         patch.width, (ptrdiff_t)p->residual_pitch, channels, 1);
            block.scale = 1;
            worker->kernels->load(&block, room, BT_STRIP);
        }
        const char *sums = (const char *)patch.sums + y * patch.sums_line * BT_CELL;
        worker->kernels->rescale(&(bt_rescale_args){patch.width, sums, p->integer, residual->tensor != NULL,
                                                    strip->multiplier, strip->offset, residual->scale, p->low,
                                                    p->high, room});
        bt_block block = bt_block_at(worker, out, (ptrdiff_t)(pixel * p->out_pitch + channel), patch.width,
                                     (ptrdiff_t)p->out_pitch, channels, 1);
        block.scale = 1; /* the multiplier has divided by it */
        worker->kernels->store(&block, room, BT_STRIP);
        for (size_t x = 0; table && x < patch.width; x++) {
            uint8_t *bytes = (uint8_t *)block.data + x * p->out_pitch;
            worker->kernels->lookup(bytes, table, bytes, channels);
        }
    }
}

static uint8_t byte_bound(float bound, int32_t zero_point) {
    return (uint8_t)fminf(fmaxf(rintf(bound) + (float)zero_point, 0), 255);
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
    BT_REQUIRE(step, p->low <= p->high, "bad clamp");
    return BT_OK;
}

static bt_status prepare(bt_step *step, bt_model *model) {
    const bt_view *v = step->views, *out = &v[CONV_OUT], *x = &v[CONV_X], *weights = &v[CONV_WEIGHTS],
                  *residual = &v[CONV_RESIDUAL];
    conv_plan p = {.integer = weights->dtype == BT_INT8,
                   .batch = x->shape[0],
                   .inputs = weights->shape[3],
                   .in_pitch = bt_row_pitch(x),
                   .out_pitch = bt_row_pitch(out),
                   .residual_pitch = bt_row_pitch(residual)};
    BT_REQUIRE(step, weights->rank == 4, "wrong rank of weights");
    BT_TRY(bt_read_window(step, weights->shape[1], weights->shape[2], false, &p.y, &p.x));
    p.groups = x->shape[3] / p.inputs, p.terms = weights->count / weights->shape[0];
    BT_REQUIRE(step,
               p.groups * p.inputs == x->shape[3] && weights->shape[0] == out->shape[3] &&
                   out->shape[3] % p.groups == 0,
               "wrong channels");
    p.outputs = out->shape[3] / p.groups;
    memcpy(&p.low, &step->parameters[8], sizeof p.low);
    memcpy(&p.high, &step->parameters[9], sizeof p.high);
    BT_TRY(check_operands(step, &p));

    /* With small enough scales no value is NaN or past int32, so clamping can wait until after rounding. */
    p.to_bytes = p.integer && out->dtype == BT_UINT8 && !v[CONV_OFFSET].tensor &&
                 (!residual->tensor || (residual->dtype == BT_UINT8 && residual->scale < 1 << 14));
    p.low_byte = byte_bound(p.low, out->zero_point), p.high_byte = byte_bound(p.high, out->zero_point);
    step->macs = (uint64_t)out->count * p.terms;
    BT_TRY(bt_keep_plan(step, model, &p, sizeof p));
    if (bt_suits_depthwise(&p)) return bt_plan_depthwise(step, model);
    bool winograd = !model->kernels.direct && bt_suits_winograd(step);
    return winograd ? bt_plan_winograd(step, model) : bt_plan_gemm(step, model);
}

const bt_operator bt_conv = {
    "conv",
    prepare,
    CONV_VIEWS,
    CONV_VIEWS,
    .optional =
        1 << CONV_WEIGHT_ZERO | 1 << CONV_BIAS | 1 << CONV_OFFSET | 1 << CONV_RESIDUAL | 1 << CONV_TABLE,
    .repacked =
        1 << CONV_WEIGHTS | 1 << CONV_MULTIPLIER | 1 << CONV_WEIGHT_ZERO | 1 << CONV_BIAS | 1 << CONV_OFFSET,
};
