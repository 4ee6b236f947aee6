/* Resizes a frame in strips of columns, so that all that is kept fits a small scratch. */
#include "resize.h"

#include "float_modes.h"

typedef struct {
    const bt_kernels *kernels;
    const bt_frame *frame;
    const bt_resize_options *to;
    bt_taps across, down;
    bool down_first;
    size_t taps; /* across, rounded up for the kernels */
    /* The strip: its columns, and the frame's pixels that they read. */
    bt_across_args columns;
    size_t first, span;
    /* In the scratch. */
    double *responses;
    int32_t *weights, *down_weights, *ring_weights;
    uint32_t *offsets;
    uint8_t *ring; /* the last rows that `down` reads; the frame's row y is at y % down.most */
    uint8_t *converted, *colours;
} resizer;

static bool blends(const resizer *r) { return r->to->filter == BT_LINEAR; }

/* Divides the scratch, and returns the most columns that a strip can have. */
static size_t lay_out(resizer *r, bt_buffer scratch) {
    size_t step = bt_divide_up(r->across.source, r->across.target), rows = r->down.most;
    size_t weights = blends(r) ? 1 : r->taps, responses = bt_max(r->taps, rows);
    /* The bytes of a row of the frame: for one column, and for each further one. Likewise those of the ring.
     */
    size_t row = 3 * (r->taps + 8), further = 3 * step;
    size_t kept = r->down_first ? row : blends(r) ? 6 : 3, kept_further = r->down_first ? further : kept;
    size_t column = 4 * (weights + 1) + 3;
    uint64_t least = 8 * (uint64_t)(responses + rows + 1) + column + row + (uint64_t)rows * kept;
    if (scratch.bytes < least) return 0;
    size_t most = 1 + (size_t)((scratch.bytes - least) / (column + further + (uint64_t)rows * kept_further));
    most = bt_divide_up(r->to->columns, bt_divide_up(r->to->columns, most));

    r->responses = (double *)bt_round_up((uintptr_t)scratch.data, 8);
    r->down_weights = (int32_t *)(r->responses + responses);
    r->ring_weights = r->down_weights + rows;
    r->weights = r->ring_weights + rows;
    r->offsets = (uint32_t *)(r->weights + most * weights);
    r->ring = (uint8_t *)(r->offsets + most);
    r->colours = r->ring + rows * (kept + (most - 1) * kept_further);
    r->converted = r->colours + most * 3;
    memset(r->weights, 0, (size_t)(r->converted - (uint8_t *)r->weights) + row + (most - 1) * further);
    return most;
}

static void start_strip(resizer *r, size_t left, size_t count) {
    size_t first = 0, used;
    for (size_t i = 0; i < count; i++) {
        if (blends(r)) {
            bt_blend b = bt_blend_at(&r->across, left + i);
            int32_t second = b.first == b.second ? 0 : b.weight;
            r->weights[i] = second << 16 | (BT_BLEND_ONE - second);
            first = b.first;
        } else {
            first = bt_weights_at(&r->across, left + i, r->responses, r->weights + i * r->taps, &used);
        }
        if (!i) r->first = first & ~(size_t)1; /* NV12 has a colour for each pair */
        r->offsets[i] = (uint32_t)(3 * (first - r->first));
    }
    r->span = first - r->first + r->taps;
    bool swap = (r->frame->format == BT_BGR) != (r->to->format == BT_BGR);
    r->columns = (bt_across_args){
        .offsets = r->offsets, .weights = r->weights, .count = count, .taps = r->taps, .swap = swap};
}

static void make_gray(uint8_t *pixels, size_t count, size_t red) {
    for (uint8_t *p = pixels; p < pixels + 3 * count; p += 3)
        p[0] = p[1] = p[2] = (uint8_t)((19595 * p[red] + 38470 * p[1] + 7471 * p[2 - red] + 32768) >> 16);
}

/* The strip's part of a row, at three bytes a pixel. Taps past the row's end have no weight. */
static const bt_across_args *row_of(resizer *r, size_t y) {
    const bt_frame *f = r->frame;
    size_t start = y * f->stride, count = bt_min(bt_round_up(r->span, 2), f->width - r->first);
    const uint8_t *row = (const uint8_t *)f->pixels + start;
    bool gray = r->to->format == BT_GRAY;
    r->columns.row = r->converted;
    if (f->format == BT_GRAY) {
        for (size_t i = 0; i < count; i++) memset(r->converted + 3 * i, row[r->first + i], 3);
        return &r->columns;
    }
    if (f->format == BT_NV12) {
        const uint8_t *chroma = (const uint8_t *)f->chroma + y / 2 * f->stride;
        r->kernels->from_nv12(row + r->first, chroma + r->first, r->converted, count);
    } else if (gray || 3 * (r->first + r->span) + 2 > f->bytes - start) {
        memcpy(r->converted, row + 3 * r->first, 3 * count);
    } else {
        r->columns.row = row + 3 * r->first;
    }
    if (gray) make_gray(r->converted, count, f->format == BT_BGR ? 2 : 0);
    return &r->columns;
}

/* `*next` is the first of the frame's rows that is not yet in the ring. */
static void blend_row(resizer *r, size_t y, size_t *next, uint8_t *out) {
    bt_blend b = bt_blend_at(&r->down, y);
    size_t n = 3 * r->columns.count;
    int16_t *ring = (int16_t *)r->ring;
    if (!b.weight) b.second = b.first;
    for (*next = bt_max(*next, b.first); *next <= b.second; ++*next)
        r->kernels->blend_across(row_of(r, *next), ring + *next % 2 * n);
    r->kernels->blend_down(ring + b.first % 2 * n, ring + b.second % 2 * n, b.weight, out, n);
}

static void filter_row(resizer *r, bt_taps *down, size_t y, size_t *next, uint8_t *out) {
    size_t count, first = bt_weights_at(down, y, r->responses, r->down_weights, &count);
    size_t n = 3 * (r->down_first ? r->span : r->columns.count), rows = down->most, turn = first % rows;
    for (*next = bt_max(*next, first); *next < first + count; ++*next) {
        uint8_t *kept = r->ring + *next % rows * n;
        if (r->down_first)
            memcpy(kept, row_of(r, *next)->row, n);
        else
            r->kernels->filter_across(row_of(r, *next), kept);
    }
    memcpy(r->ring_weights + turn, r->down_weights, (rows - turn) * sizeof(int32_t));
    memcpy(r->ring_weights, r->down_weights + rows - turn, turn * sizeof(int32_t));
    r->kernels->filter_down(r->ring, r->ring_weights, rows, r->down_first ? r->converted : out, n);
    r->columns.row = r->converted;
    if (r->down_first) r->kernels->filter_across(&r->columns, out);
}

static void resize_strip(resizer *r, uint8_t *out) {
    const bt_resize_options *to = r->to;
    bt_taps down = r->down;
    for (size_t y = 0, next = 0; y < to->rows; y++, out += y < to->rows ? to->stride : 0) {
        uint8_t *colours = to->format == BT_GRAY ? r->colours : out;
        if (blends(r))
            blend_row(r, to->top + y, &next, colours);
        else
            filter_row(r, &down, to->top + y, &next, colours);
        for (size_t i = 0; colours != out && i < r->columns.count; i++) out[i] = colours[3 * i];
    }
}

BT_NOINLINE bt_status resize_with(resizer *r, bt_buffer scratch, uint8_t *out) {
    const bt_resize_options *to = r->to;
    size_t most = lay_out(r, scratch), channels = to->format == BT_GRAY ? 1 : 3;
    if (!most)
        return bt_fail(BT_ERROR_UNSUPPORTED,
                       "the filter would shrink the frame too far for its scratch memory. Give a smaller "
                       "frame, or give bt_resize a scratch.");
    for (size_t x = 0; x < to->columns; x += most) {
        start_strip(r, to->left + x, bt_min(most, to->columns - x));
        resize_strip(r, out + x * channels);
    }
    return BT_OK;
}

/* Two functions, so that a blend does not need a filter's stack. */
BT_NOINLINE bt_status blend_on_stack(resizer *r, uint8_t *out) {
    double scratch[7168 / 8];
    return resize_with(r, (bt_buffer){scratch, sizeof scratch}, out);
}

BT_NOINLINE bt_status filter_on_stack(resizer *r, uint8_t *out) {
    double scratch[32768 / 8];
    return resize_with(r, (bt_buffer){scratch, sizeof scratch}, out);
}

bt_status bt_resize_checked(const bt_kernels *kernels, const bt_frame *f, const bt_resize_options *given,
                            uint8_t *out) {
    bt_resize_options to = *given;
    if (to.width == f->width && to.height == f->height) to.filter = BT_LINEAR; /* the cheapest copy */
    bt_float_modes callers;
    bt_default_float_modes(&callers);
    resizer r = {.kernels = kernels, .frame = f, .to = &to};
    r.across = bt_taps_for(to.filter, f->width, to.width);
    r.down = bt_taps_for(to.filter, f->height, to.height);
    int64_t lost_rows = (int64_t)f->height - (int64_t)to.height,
            lost_columns = (int64_t)f->width - (int64_t)to.width;
    r.down_first = !blends(&r) && lost_rows > 0 && lost_rows > 2 * lost_columns; /* Pillow's rule */
    r.taps = bt_round_up(r.across.most, 2);
    bt_status status = to.scratch.data ? resize_with(&r, to.scratch, out)
                       : blends(&r)    ? blend_on_stack(&r, out)
                                       : filter_on_stack(&r, out);
    bt_restore_float_modes(&callers);
    return status;
}

/* The last row needs no padding. */
static bool holds_rows(size_t bytes, size_t rows, size_t row_bytes, size_t stride) {
    return bytes >= row_bytes && (bytes - row_bytes) / stride >= rows - 1;
}

static bt_status check_plane(const char *field, size_t bytes, size_t rows, size_t row_bytes, size_t stride) {
    if (holds_rows(bytes, rows, row_bytes, stride)) return BT_OK;
    return bt_fail(BT_ERROR_ARGUMENT,
                   "the frame's `%s` is %zu, too few for %zu rows that are %zu bytes apart. Check its size "
                   "and format.",
                   field, bytes, rows, stride);
}

bt_status bt_read_frame(bt_frame *f, const bt_frame *given, size_t longest_side) {
    BT_TRY(bt_read_options(f, sizeof *f, given));
    if (!f->pixels || f->format < BT_RGB || f->format > BT_NV12)
        return bt_fail(BT_ERROR_ARGUMENT, "the frame has no pixels or no known format. Set both.");
    bool nv12 = f->format == BT_NV12;
    if (!f->width || !f->height || bt_max(f->width, f->height) > longest_side ||
        f->width > BT_MAX_FRAME_PIXELS / f->height || (nv12 && (f->width | f->height) & 1))
        return bt_fail(BT_ERROR_ARGUMENT,
                       "the frame is %zu wide and %zu high. Give sides of 1 to %zu, even ones for NV12, "
                       "and at most 64,000,000 pixels.",
                       f->width, f->height, longest_side);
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

static bool lies_within(size_t start, size_t *count, size_t length) {
    if (start >= length || length > BT_MAX_FRAME_PIXELS) return false;
    if (!*count) *count = length - start;
    return *count <= length - start;
}

bt_status bt_resize(const bt_frame *frame, const bt_resize_options *options, bt_buffer out) {
    bt_frame f;
    bt_resize_options to;
    bt_kernels kernels;
    BT_TRY(bt_read_frame(&f, frame, BT_MAX_FRAME_PIXELS));
    BT_TRY(bt_read_options(&to, sizeof to, options));
    if (!to.format) to.format = BT_RGB;
    if ((unsigned)to.filter > BT_LANCZOS || (unsigned)to.format > BT_GRAY)
        return bt_fail(BT_ERROR_ARGUMENT, "give bt_resize a known filter, and BT_RGB, BT_BGR or BT_GRAY.");
    if (!lies_within(to.left, &to.columns, to.width) || !lies_within(to.top, &to.rows, to.height))
        return bt_fail(
            BT_ERROR_ARGUMENT,
            "give bt_resize a width and a height of 1 to 64,000,000, and a part that lies in them.");
    size_t row_bytes = to.columns * (to.format == BT_GRAY ? 1 : 3);
    if (!to.stride) to.stride = row_bytes;
    if (!out.data || to.stride < row_bytes || !holds_rows(out.bytes, to.rows, row_bytes, to.stride))
        return bt_fail(BT_ERROR_ARGUMENT, "the output is NULL or too small for %zu rows of %zu bytes.",
                       to.rows, row_bytes);
    bt_find_kernels(NULL, &kernels);
    return bt_resize_checked(&kernels, &f, &to, out.data);
}
