/* Conv runs by one of three methods. Each makes the sums of one strip of channels for a patch of pixels,
 * and hands them to bt_conv_finish. */
#ifndef BT_CONV_H
#define BT_CONV_H

#include "ops.h"

enum {
    CONV_OUT,
    CONV_X,
    CONV_WEIGHTS,
    CONV_MULTIPLIER,
    CONV_WEIGHT_ZERO,
    CONV_BIAS,
    CONV_OFFSET,
    CONV_RESIDUAL,
    CONV_TABLE,
    CONV_VIEWS
};

/* What each channel of a strip starts from and is scaled by. */
typedef struct {
    int32_t start[BT_STRIP]; /* the bias, less what the input's zero point adds. Zero for floats. */
    float multiplier[BT_STRIP], offset[BT_STRIP];
} conv_strip;

typedef struct {
    bt_axis y, x;
    bool integer;
    size_t batch, groups, inputs, outputs; /* the last two in one group */
    size_t terms;                          /* in one sum */
    size_t in_pitch, out_pitch, residual_pitch;

    size_t run, run_strips; /* strips never cross a run of this many channels: a group, or all if depthwise */
    conv_strip *strips;
    bool to_bytes; /* whether the requantize kernel can finish it */
    float low, high;
    uint8_t low_byte, high_byte;

    /* Set by the method. */
    const bt_gemm *gemm;
    char *weights;
    size_t strip_bytes;           /* of weights */
    size_t tile_rows, tile_width; /* the output pixels that it does together */
    size_t task_strips;           /* the strips of a tile that one task does */
    size_t depth;                 /* of a matrix product, padded */
    bool in_place;                /* whether the input's pixels are the rows of that product */
} conv_plan;

/* A patch of `rows` by `width` output pixels from `pixel` on, for one strip. */
typedef struct {
    size_t pixel, rows, width, strip;
    const void *sums;
    size_t sums_line; /* cells between rows */
} conv_patch;

/* `room` holds `width` cells. */
void bt_conv_finish(const bt_step *step, const bt_worker *worker, conv_patch patch, float *room);

/* Weights `first` to `first + count` of one output channel, less their zero point. */
void bt_conv_integer_weights(const bt_step *step, size_t channel, size_t first, size_t count, int16_t *out);
float bt_conv_float_weight(const bt_step *step, size_t channel, size_t term);

/* Allocates `plan->strips` and `plan->weights`, for a kernel that subtracts `shift` from its inputs. */
bt_status bt_conv_allocate(bt_step *step, bt_model *model, size_t run, uint64_t strip_bytes, int32_t shift);

/* Divides the strips of each of `tiles` tiles into tasks. */
void bt_conv_divide(bt_step *step, size_t tiles);

typedef struct {
    size_t tile, first, end; /* `first` and `end` are strips within a run */
} conv_task;

static inline conv_task conv_task_of(const conv_plan *p, size_t task) {
    size_t parts = bt_divide_up(p->run_strips, p->task_strips), first = task % parts * p->task_strips;
    return (conv_task){task / parts, first, bt_min(first + p->task_strips, p->run_strips)};
}

static inline size_t conv_strip_of(const conv_plan *p, size_t channel) {
    return channel / p->run * p->run_strips + channel % p->run / BT_STRIP;
}

static inline size_t conv_lane_of(const conv_plan *p, size_t channel) { return channel % p->run % BT_STRIP; }

/* Whether the strip at this place in its run is at most half full. */
static inline bool conv_is_narrow(const conv_plan *p, size_t strip) {
    return p->run - strip * BT_STRIP <= BT_STRIP / 2;
}

/* For the methods that cut each image into tiles. */
static inline size_t conv_tile_count(const conv_plan *p) {
    return p->batch * bt_divide_up(p->y.out, p->tile_rows) * bt_divide_up(p->x.out, p->tile_width);
}

typedef struct {
    size_t image, y, x;
    conv_patch patch;
} conv_tile;

conv_tile bt_conv_tile(const conv_plan *p, size_t index);

bool bt_suits_depthwise(const conv_plan *p);
bool bt_suits_winograd(const bt_step *step);
bt_status bt_plan_depthwise(bt_step *step, bt_model *model);
bt_status bt_plan_winograd(bt_step *step, bt_model *model);
bt_status bt_plan_gemm(bt_step *step, bt_model *model);

#endif
