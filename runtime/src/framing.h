/* Where a model's recipe puts a frame in its input, as src/bittrue/data/image/framing.py has it. */
#ifndef BT_FRAMING_H
#define BT_FRAMING_H

#include "resize.h"

/* Along one axis, the frame is resized to `scaled` and laid on a canvas, from which the input is cut. */
typedef struct {
    int64_t frame, scaled, canvas, input;
    int64_t scaled_at, canvas_at; /* where each starts in the input, which may be outside it */
} bt_axis;

typedef struct {
    bt_axis down, across;
    bt_filter filter;
    size_t channels;
    bool bgr;
    uint8_t fill; /* of the canvas; beyond that the input is black */
} bt_framing;

/* The frame's size must be within the limits. */
bt_status bt_plan_framing(const bt_model *model, size_t height, size_t width, bt_framing *framing);

#endif
