/* From a camera's frame to a model's input. */
#include "framing.h"

enum { MAX_FRAME_SIDE = 65535 };

typedef struct {
    size_t start, end;
} span;

/* The part of `length` pixels from `start` that lies in the input. */
static span inside(const bt_axis *a, int64_t start, int64_t length) {
    int64_t end = start + length < a->input ? start + length : a->input;
    start = start < 0 ? 0 : start < a->input ? start : a->input;
    return (span){.start = (size_t)start, .end = (size_t)(end < start ? start : end)};
}

static bool contains(span s, size_t i) { return i >= s.start && i < s.end; }

/* Fills a part of a row, but for a hole in it. */
static void fill_around(uint8_t *row, size_t channels, span part, span hole, uint8_t value) {
    if (hole.start == hole.end) hole = (span){part.end, part.end};
    memset(row + part.start * channels, value, (hole.start - part.start) * channels);
    memset(row + hole.end * channels, value, (part.end - hole.end) * channels);
}

static bt_status draw(const bt_kernels *kernels, const bt_frame *f, const bt_framing *plan, uint8_t *input) {
    const bt_axis *y = &plan->down, *x = &plan->across;
    span canvas_rows = inside(y, y->canvas_at, y->canvas), canvas = inside(x, x->canvas_at, x->canvas);
    span rows = inside(y, y->scaled_at, y->scaled), columns = inside(x, x->scaled_at, x->scaled), none = {0};
    size_t channels = plan->channels, stride = (size_t)x->input * channels;
    for (size_t i = 0; i < (size_t)y->input; i++) {
        bool on_canvas = contains(canvas_rows, i);
        fill_around(input + i * stride, channels, (span){0, (size_t)x->input}, on_canvas ? canvas : none, 0);
        if (on_canvas)
            fill_around(input + i * stride, channels, canvas, contains(rows, i) ? columns : none, plan->fill);
    }
    if (rows.start == rows.end || columns.start == columns.end) return BT_OK;
    bt_resize_options to = {
        .filter = plan->filter,
        .format = channels == 1 ? BT_GRAY
                  : plan->bgr   ? BT_BGR
                                : BT_RGB,
        .width = (size_t)x->scaled,
        .height = (size_t)y->scaled,
        .left = (size_t)((int64_t)columns.start - x->scaled_at),
        .top = (size_t)((int64_t)rows.start - y->scaled_at),
        .columns = columns.end - columns.start,
        .rows = rows.end - rows.start,
        .stride = stride,
    };
    return bt_resize_checked(kernels, f, &to, input + rows.start * stride + columns.start * channels);
}

bt_status bt_preprocess(const bt_model *model, const bt_frame *frame, bt_buffer input,
                        bt_placement *placement) {
    bt_frame f;
    bt_framing plan;
    BT_TRY(bt_read_frame(&f, frame, MAX_FRAME_SIDE));
    BT_TRY(bt_plan_framing(model, f.height, f.width, &plan));
    size_t bytes = (size_t)(plan.down.input * plan.across.input) * plan.channels;
    if (!input.data || input.bytes != bytes)
        return bt_fail(BT_ERROR_ARGUMENT, "the input is NULL or has %zu bytes. Give the %zu of one image.",
                       input.bytes, bytes);
    bt_placement ours = {
        .scale_x = (double)plan.across.scaled / (double)f.width,
        .scale_y = (double)plan.down.scaled / (double)f.height,
        .offset_x = (double)plan.across.scaled_at,
        .offset_y = (double)plan.down.scaled_at,
    };
    if (placement) BT_TRY(bt_write_info(placement, &ours, sizeof ours));
    return draw(&model->kernels, &f, &plan, input.data);
}
