/* From a camera's frame to a model's input, in the integers that docs/spec/preprocessing.md writes down.
 *
 * The input is made in strips of columns, so that all that is kept fits on the stack. Only the frame's pixels
 * that are sampled get converted. */
#include "framing.h"

enum { STRIP = 256, ONE = 2048 };

/* A resized pixel's two source pixels along one axis, and the weight of the second. */
typedef struct {
    size_t first, second;
    int16_t weight;
} tap;

typedef struct {
    size_t count;                /* of columns */
    uint16_t sources[2 * STRIP]; /* each column's first source, and then each one's second */
    int16_t weights[3 * STRIP];  /* one for each byte of a row */
    int16_t rows[2][3 * STRIP];  /* an even and an odd row of the frame, mixed across */
    size_t held[2];              /* which rows those are, counting from 1 */
} strip;

typedef struct {
    size_t start, end;
} span;

static tap tap_at(const bt_axis *a, size_t place) {
    int64_t denominator = 2 * a->scaled;
    int64_t numerator = (2 * ((int64_t)place - a->scaled_at) + 1) * a->frame - a->scaled;
    int bits = 24;
    for (int64_t whole = numerator / denominator; whole > 0; whole /= 2) bits--;
    int64_t unit = (int64_t)1 << bits;
    /* One pixel further on, where no position is negative. */
    int64_t position = bt_divide_nearest((numerator + denominator) * unit, denominator);
    size_t next = (size_t)(position >> bits);
    return (tap){
        .first = bt_max(next, 1) - 1,
        .second = bt_min(next, (size_t)a->frame - 1),
        .weight = (int16_t)bt_divide_nearest((position & (unit - 1)) * ONE, unit),
    };
}

static uint8_t colour_of(int32_t sum) {
    sum = sum < 0 ? 0 : sum;
    return (uint8_t)(sum > 255 << 20 ? 255 : sum >> 20);
}

/* Three bytes for each of the strip's sources. `red` is 0 or 2. */
static void read_pixels(const bt_frame *f, size_t y, const strip *s, size_t red, uint8_t *restrict out) {
    const uint8_t *row = (const uint8_t *)f->pixels + y * f->stride;
    if (f->format == BT_NV12) {
        const uint8_t *chroma = (const uint8_t *)f->chroma + y / 2 * f->stride;
        for (size_t i = 0; i < 2 * s->count; i++, out += 3) {
            size_t x = s->sources[i];
            int32_t luma = ((row[x] < 16 ? 16 : row[x]) - 16) * 1220542 + (1 << 19);
            int32_t u = chroma[x & ~(size_t)1] - 128, v = chroma[x | 1] - 128;
            out[red] = colour_of(luma + 1673527 * v);
            out[1] = colour_of(luma - 409993 * u - 852492 * v);
            out[2 - red] = colour_of(luma + 2116026 * u);
        }
        return;
    }
    size_t step = f->format != BT_GRAY, first = f->format == BT_BGR ? 2 - red : red;
    for (size_t i = 0; i < 2 * s->count; i++, out += 3) {
        const uint8_t *pixel = row + s->sources[i] * (1 + 2 * step);
        out[first] = pixel[0];
        out[1] = pixel[step];
        out[2 - first] = pixel[2 * step];
    }
}

static const int16_t *mixed_row(const bt_frame *f, const bt_framing *plan, size_t y, strip *s) {
    int16_t *row = s->rows[y & 1];
    if (s->held[y & 1] == y + 1) return row;
    s->held[y & 1] = y + 1;
    uint8_t pixels[2 * 3 * STRIP];
    read_pixels(f, y, s, plan->bgr && plan->channels == 3 ? 2 : 0, pixels);
    if (plan->channels == 1) {
        const uint8_t *rgb = pixels;
        for (size_t i = 0; i < 2 * s->count; i++, rgb += 3)
            pixels[i] = (uint8_t)((19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >> 16);
    }
    size_t bytes = s->count * plan->channels;
    for (size_t i = 0; i < bytes; i++)
        row[i] =
            (int16_t)((pixels[i] * (int16_t)(ONE - s->weights[i]) + pixels[bytes + i] * s->weights[i]) >> 4);
    return row;
}

static void resize_strip(const bt_frame *f, const bt_framing *plan, span rows, span columns, uint8_t *input) {
    strip s = {.count = columns.end - columns.start};
    size_t channels = plan->channels, bytes = s.count * channels;
    for (size_t i = 0; i < s.count; i++) {
        tap across = tap_at(&plan->across, columns.start + i);
        s.sources[i] = (uint16_t)across.first;
        s.sources[s.count + i] = (uint16_t)across.second;
        for (size_t c = 0; c < 3; c++) s.weights[i * channels + c] = across.weight;
    }
    for (size_t y = rows.start; y < rows.end; y++) {
        tap down = tap_at(&plan->down, y);
        const int16_t *upper = mixed_row(f, plan, down.first, &s),
                      *lower = mixed_row(f, plan, down.second, &s);
        uint8_t *restrict out = input + (y * (size_t)plan->across.input + columns.start) * channels;
        int16_t rest = (int16_t)(ONE - down.weight);
        for (size_t i = 0; i < bytes; i++)
            out[i] = (uint8_t)((((upper[i] * rest) >> 16) + ((lower[i] * down.weight) >> 16) + 2) >> 2);
    }
}

/* The part of `length` pixels from `start` that lies in the input. */
static span inside(const bt_axis *a, int64_t start, int64_t length) {
    int64_t end = start + length < a->input ? start + length : a->input;
    start = start < 0 ? 0 : start;
    return (span){.start = (size_t)start, .end = (size_t)(end < start ? start : end)};
}

static void draw(const bt_frame *f, const bt_framing *plan, bt_buffer input) {
    const bt_axis *y = &plan->down, *x = &plan->across;
    uint8_t *out = memset(input.data, 0, input.bytes);
    span rows = inside(y, y->canvas_at, y->canvas), columns = inside(x, x->canvas_at, x->canvas);
    for (size_t row = rows.start; row < rows.end; row++)
        memset(out + (row * (size_t)x->input + columns.start) * plan->channels, plan->fill,
               (columns.end - columns.start) * plan->channels);
    rows = inside(y, y->scaled_at, y->scaled);
    columns = inside(x, x->scaled_at, x->scaled);
    for (size_t start = columns.start; start < columns.end; start += STRIP)
        resize_strip(f, plan, rows, (span){.start = start, .end = bt_min(start + STRIP, columns.end)}, out);
}

/* The last row needs no padding. */
static bt_status check_plane(const char *field, size_t bytes, size_t rows, size_t row_bytes, size_t stride) {
    if (bytes >= row_bytes && (bytes - row_bytes) / stride >= rows - 1) return BT_OK;
    return bt_fail(BT_ERROR_ARGUMENT,
                   "the frame's `%s` is %zu, too few for %zu rows that are %zu bytes apart. Check its size "
                   "and format.",
                   field, bytes, rows, stride);
}

/* Also fills in the defaults. */
static bt_status check_frame(bt_frame *f) {
    if (!f->pixels || f->format < BT_RGB || f->format > BT_NV12)
        return bt_fail(BT_ERROR_ARGUMENT, "the frame has no pixels or no known format. Set both.");
    bool nv12 = f->format == BT_NV12;
    if (!f->width || !f->height || bt_max(f->width, f->height) > BT_MAX_FRAME_SIDE ||
        f->width * f->height > BT_MAX_FRAME_PIXELS || (nv12 && (f->width | f->height) & 1))
        return bt_fail(BT_ERROR_ARGUMENT,
                       "the frame is %zu wide and %zu high. Give sides of 1 to 65,535, even ones for NV12, "
                       "and at most 64,000,000 pixels.",
                       f->width, f->height);
    size_t row_bytes = f->format == BT_RGB || f->format == BT_BGR ? 3 * f->width : f->width;
    if (!f->stride) f->stride = row_bytes;
    if (f->stride < row_bytes)
        return bt_fail(BT_ERROR_ARGUMENT,
                       "the frame's stride is %zu, but a row has %zu bytes. Give it in bytes.", f->stride,
                       row_bytes);
    bool joined = nv12 && !f->chroma;
    BT_TRY(check_plane("bytes", f->bytes, joined ? f->height / 2 * 3 : f->height, row_bytes, f->stride));
    if (joined)
        f->chroma = (const uint8_t *)f->pixels + f->height * f->stride;
    else if (nv12)
        return check_plane("chroma_bytes", f->chroma_bytes, f->height / 2, row_bytes, f->stride);
    return BT_OK;
}

bt_status bt_preprocess(const bt_model *model, const bt_frame *frame, bt_buffer input,
                        bt_placement *placement) {
    bt_frame f;
    bt_framing plan;
    BT_TRY(bt_read_options(&f, sizeof f, frame));
    BT_TRY(check_frame(&f));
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
    draw(&f, &plan, input);
    return BT_OK;
}
