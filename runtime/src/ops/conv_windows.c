/* The rows of a Conv's matrix product: one window of the input for each output pixel. */
#include "conv.h"

enum { GATHERED_BYTES = 2048, SMALL_GROUP_BYTES = 128 };
enum { CHUNK = 16, SLACK = 64 }; /* windows are joined a chunk at a time, and kernels read whole steps */

/* ---- Making them ---- */

typedef struct {
    const bt_kernels *kernels;
    const conv_plan *plan;
    const bt_view *x;
    const char *image; /* the group's first channel */
    bt_dtype dtype;    /* of the copy */
} copier;

static void pad(const copier *c, char *out, size_t count) {
    int32_t zero = c->x->zero_point;
    if (c->dtype == BT_INT16)
        for (size_t i = 0; i < count; i++) ((int16_t *)out)[i] = (int16_t)zero;
    else if (c->dtype == BT_FLOAT32)
        memset(out, 0, count * sizeof(float));
    else
        memset(out, c->dtype == BT_INT8 ? zero - 128 : zero, count);
}

static void convert_input(const copier *c, const char *in, char *out, size_t count) {
    if (c->dtype == c->x->dtype) {
        memcpy(out, in, count * c->x->element);
    } else if (c->dtype == BT_INT8) {
        bt_kernel(c->kernels, center)((const uint8_t *)in, (int8_t *)out, count);
    } else if (c->dtype == BT_INT16) {
        bt_kernel(c->kernels, widen)((const uint8_t *)in, (int16_t *)out, count);
    } else {
        bt_block block = {.data = (char *)in, .rows = 1, .width = count, .step = 1, .dtype = c->x->dtype};
        bt_kernel(c->kernels, load)(&block, (float *)out, count);
    }
}

#ifndef BT_FIRMWARE
/* Pieces of one to two `chunk`s, or of any more than that. The last chunk overlaps the one before. */
BT_INLINE void gather_as(size_t chunk, const char *in, size_t pitch, size_t bytes, size_t count, char *out) {
    for (size_t i = 0; i < count; i++, in += pitch, out += bytes) {
        for (size_t at = 0; at + chunk < bytes; at += chunk) memcpy(out + at, in + at, chunk);
        memcpy(out + bytes - chunk, in + bytes - chunk, chunk);
    }
}

/* A small group's part of each pixel is too short for a call, so the parts are put together first. */
static void gather_pixels(const copier *c, const char *in, size_t count, char *out) {
    _Alignas(CHUNK) char together[GATHERED_BYTES];
    size_t inputs = c->plan->inputs, bytes = inputs * c->x->element,
           pitch = c->plan->in_pitch * c->x->element;
    for (size_t done = 0, part; done < count; done += part) {
        part = bt_min(count - done, sizeof together / bytes);
        char *next = out + done * inputs * bt_bytes_of(c->dtype),
             *to = c->dtype == c->x->dtype ? next : together;
        if (bytes >= CHUNK)
            gather_as(CHUNK, in + done * pitch, pitch, bytes, part, to);
        else if (bytes >= 8)
            gather_as(8, in + done * pitch, pitch, bytes, part, to);
        else
            gather_as(1, in + done * pitch, pitch, bytes, part, to);
        if (to != next) convert_input(c, together, next, part * inputs);
    }
}
#endif

/* `count` neighbouring pixels, any of which may be padding. */
static void copy_pixels(const copier *c, ptrdiff_t y, ptrdiff_t left, size_t count, char *out) {
    const conv_plan *p = c->plan;
    bt_span span = bt_inside(left, count, (size_t)y < p->y.in ? p->x.in : 0);
    size_t bytes = p->inputs * bt_bytes_of(c->dtype), together = p->in_pitch == p->inputs ? span.count : 1;
    if (span.before) pad(c, out, span.before * p->inputs);
    for (size_t i = span.before; i < span.before + span.count; i += together) {
        size_t pixel = (size_t)y * p->x.in + (size_t)left + i;
#ifndef BT_FIRMWARE
        if (together < span.count && p->inputs * c->x->element <= SMALL_GROUP_BYTES) {
            gather_pixels(c, c->image + pixel * p->in_pitch * c->x->element, span.count, out + i * bytes);
            break;
        }
#endif
        convert_input(c, c->image + pixel * p->in_pitch * c->x->element, out + i * bytes,
                      together * p->inputs);
    }
    if (span.after) pad(c, out + (count - span.after) * bytes, span.after * p->inputs);
}

static void copy_band(const copier *c, const conv_task *task, size_t band_width, char *out) {
    const conv_plan *p = c->plan;
    size_t line = band_width * p->inputs * bt_bytes_of(c->dtype);
    for (size_t i = 0; i < bt_reach(&p->y, task->rows); i++)
        copy_pixels(c, bt_origin(&p->y, task->y) + (ptrdiff_t)i, bt_origin(&p->x, task->x),
                    bt_reach(&p->x, task->width), out + i * line);
}

static void copy_im2col(const copier *c, const conv_task *task, size_t pitch, char *out) {
    const conv_plan *p = c->plan;
    size_t together = p->x.dilation == 1 ? p->x.kernel : 1, bytes = p->inputs * bt_bytes_of(c->dtype);
    for (size_t y = task->y; y < task->y + task->rows; y++)
        for (size_t x = task->x; x < task->x + task->width; x++, out += pitch)
            for (size_t i = 0; i < p->y.kernel; i++)
                for (size_t j = 0; j < p->x.kernel; j += together)
                    copy_pixels(c, bt_origin(&p->y, y) + (ptrdiff_t)(i * p->y.dilation),
                                bt_origin(&p->x, x) + (ptrdiff_t)(j * p->x.dilation), together,
                                out + (i * p->x.kernel + j) * bytes);
}

BT_INLINE void join_as(size_t chunks, const char *in, size_t step, size_t line, size_t rows, size_t run,
                       char *restrict out, size_t pitch, size_t count) {
    for (size_t i = 0; i < rows; i++)
        UNROLLED_BY_8 for (size_t x = 0; x < count; x++) for (size_t at = 0; at < chunks * CHUNK; at += CHUNK)
            memcpy(out + x * pitch + i * run + at, in + i * line + x * step + at, CHUNK);
}

/* For each column of outputs, its runs from all of the band's rows, end to end. Any window of that column
 * is then one run. Most first layers have short ones, and too few multiplies to hide a slow copy. */
static void join(const conv_plan *p, const conv_windows *w, const conv_task *task, const char *band,
                 char *out) {
    size_t pixel = p->inputs * bt_bytes_of(w->dtype), run = p->x.kernel * pixel, step = p->x.stride * pixel;
    size_t line = w->band_width * pixel, rows = bt_reach(&p->y, task->rows),
           chunks = bt_divide_up(run, CHUNK);
    if (chunks == 1)
        join_as(1, band, step, line, rows, run, out, w->column_bytes, task->width);
    else if (chunks == 2)
        join_as(2, band, step, line, rows, run, out, w->column_bytes, task->width);
    else
        join_as(chunks, band, step, line, rows, run, out, w->column_bytes, task->width);
}

bt_windows bt_find_windows(const bt_step *step, bt_worker *worker, const conv_windows *w,
                           const conv_task *task, char *scratch) {
    const conv_plan *p = step->plan;
    const bt_view *x = &step->views[CONV_X];
    size_t image =
        task->image * p->y.in * p->x.in * p->in_pitch + conv_group_start(p, x->shape[3], task->group);
    bt_windows found = w->found;
    found.row_count = task->rows * task->width;
    if (w->place == WINDOWS_IN_PLACE) {
        size_t corner = task->y * p->y.stride * p->x.in + task->x * p->x.stride;
        found.data = bt_at(worker, x, (ptrdiff_t)(image + corner * p->in_pitch));
        return found;
    }
    found.data = scratch + w->joined_at;
    if (worker->prepared == task->tile + 1) return found;
    worker->prepared = task->tile + 1;

    copier c = {.kernels = worker->kernels,
                .plan = p,
                .x = x,
                .image = bt_at(worker, x, (ptrdiff_t)image),
                .dtype = w->dtype};
    if (w->place == WINDOWS_IM2COL)
        copy_im2col(&c, task, found.run_bytes, scratch);
    else
        copy_band(&c, task, w->band_width, scratch);
    if (w->place == WINDOWS_JOINED) join(p, w, task, scratch, scratch + w->joined_at);
    return found;
}

/* ---- Planning ---- */

/* The offsets of a grid, row by row. */
static const uint32_t *grid(bt_model *model, size_t rows, size_t down, size_t columns, size_t across) {
    uint32_t *offsets = bt_model_allocate(model, (uint64_t)rows * columns, sizeof *offsets);
    for (size_t i = 0; offsets && i < rows; i++)
        for (size_t j = 0; j < columns; j++) offsets[i * columns + j] = (uint32_t)(i * down + j * across);
    return offsets;
}

/* The windows of a tile in an image whose rows are `line` bytes apart, and whose pixels `pitch`. */
static bt_windows windows_in(bt_model *model, const conv_plan *p, const conv_tiling *tiling, size_t line,
                             size_t pitch, size_t taps) {
    size_t columns = p->x.kernel / taps;
    return (bt_windows){
        .rows = grid(model, tiling->rows, p->y.stride * line, tiling->width, p->x.stride * pitch),
        .runs = grid(model, p->y.kernel, p->y.dilation * line, columns, p->x.dilation * pitch),
        .run_count = p->y.kernel * columns};
}

static bool is_padded(const bt_axis *axis) { return axis->before || bt_reach(axis, axis->out) > axis->in; }

bt_status bt_plan_windows(const bt_step *step, bt_model *model, const bt_gemm *gemm, const conv_plan *p,
                          const conv_tiling *tiling, conv_windows *w) {
    size_t element = bt_bytes_of(gemm->input), pixel = p->inputs * element;
    size_t pixels = tiling->rows * tiling->width, depth = bt_round_up(p->weights.terms, gemm->step) * element;
    size_t taps = p->x.dilation == 1 ? p->x.kernel : 1, run = taps * p->inputs; /* in one run */
    bool single = run == p->weights.terms;
    bool whole = run % (single ? gemm->step : bt_max(gemm->step, bt_bound_span(gemm->bound))) == 0;
    bool readable = step->views[CONV_X].dtype == gemm->input && !is_padded(&p->y) && !is_padded(&p->x) &&
                    (taps == 1 || p->in_pitch == p->inputs);
    *w = (conv_windows){.dtype = gemm->input, .band_width = bt_reach(&p->x, tiling->width)};
    size_t height = bt_reach(&p->y, tiling->rows);
    uint64_t band = (uint64_t)height * w->band_width, bytes = 0;
    bool joinable = p->y.dilation == 1 && p->x.dilation == 1;

    if (readable && whole) {
        w->place = WINDOWS_IN_PLACE;
        w->found = windows_in(model, p, tiling, p->x.in * p->in_pitch * element, p->in_pitch * element, taps);
    } else if (band > 2 * ((uint64_t)pixels * depth / pixel) || !(whole || single || joinable)) {
        w->place = WINDOWS_IM2COL;
        w->found = (bt_windows){.rows = grid(model, 1, 0, pixels, depth), .runs = bt_zeros, .run_count = 1};
        bytes = (uint64_t)pixels * depth;
    } else if (whole || single) {
        w->place = WINDOWS_IN_BAND;
        w->found = windows_in(model, p, tiling, w->band_width * pixel, pixel, taps);
        bytes = band * pixel;
    } else {
        w->place = WINDOWS_JOINED;
        w->joined_at = bt_round_up((size_t)(band * pixel) + SLACK, BT_CACHE_LINE);
        w->column_bytes = bt_round_up(height * run * element + CHUNK, CHUNK);
        w->found = (bt_windows){
            .rows = grid(model, tiling->rows, p->y.stride * run * element, tiling->width, w->column_bytes),
            .runs = bt_zeros,
            .run_count = 1};
        bytes = band * pixel + 2 * SLACK +
                (uint64_t)tiling->width * ((uint64_t)height * run * element + 2 * CHUNK);
    }
    w->found.run_bytes = w->found.run_count == 1 ? depth : run * element;
    w->bytes = (size_t)bytes + SLACK;
    return w->found.rows && w->found.runs && bytes < BT_MAX_TENSOR_BYTES ? BT_OK : bt_out_of_memory();
}
