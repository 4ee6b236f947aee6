/* Conv as a matrix product, with a row for each output pixel's window. It suits every shape. */
#include "conv.h"

enum {
    PANEL_ROWS = 96,         /* at most: their sums and output lines stay in L1 */
    PANEL_BYTES = 192 << 10, /* of windows, which stay in L2 */
    CHUNK_BYTES = 1024,      /* of a row in one pass, so that its weights stay in L1 */
    SLACK = 16,              /* windows are copied this many bytes at a time */
    SCAN = 512,              /* weights that are read at a time while planning */
};

static size_t gathered_pitch(const conv_plan *p, const bt_view *x) { return p->depth * x->element; }

static void fill_padding(char *out, const bt_view *x, size_t count) {
    if (x->dtype != BT_INT16) memset(out, x->zero_point, count * x->element);
    for (size_t i = 0; x->dtype == BT_INT16 && i < count; i++) ((int16_t *)out)[i] = (int16_t)x->zero_point;
}

/* Any one window, a run of neighbouring taps at a time. */
static void gather_taps(const conv_plan *p, const bt_view *x, const char *image, ptrdiff_t top,
                        ptrdiff_t left, bool contiguous, char *out) {
    size_t bytes = p->inputs * x->element, count;
    fill_padding(out, x, p->terms);
    for (size_t i = 0, row = (size_t)top; i < p->y.kernel; i++, row += p->y.dilation)
        for (size_t j = 0; row < p->y.in && j < p->x.kernel; j += count) {
            size_t column = (size_t)left + j * p->x.dilation;
            count = contiguous && column < p->x.in ? bt_min(p->x.kernel - j, p->x.in - column) : 1;
            if (column < p->x.in)
                memcpy(out + (i * p->x.kernel + j) * bytes,
                       image + (row * p->x.in + column) * p->in_pitch * x->element, count * bytes);
        }
}

/* `count` windows whose rows are each contiguous, and have SLACK readable bytes after them. */
BT_INLINE void gather_rows(const char *in, size_t step, size_t line, size_t rows, size_t bytes, size_t chunks,
                           char *out, size_t pitch, size_t count) {
    for (size_t n = 0; n < count; n++, in += step, out += pitch)
        for (size_t i = 0; i < rows; i++)
            for (size_t c = 0; c < chunks; c++)
                memcpy(out + i * bytes + c * SLACK, in + i * line + c * SLACK, SLACK);
}

static void gather_windows(const conv_plan *p, const bt_view *x, const char *data, size_t pixel, size_t count,
                           char *out) {
    size_t tap = p->in_pitch * x->element, line = p->x.in * tap, bytes = p->x.kernel * tap,
           pitch = gathered_pitch(p, x);
    size_t reach = p->x.kernel + (bytes % SLACK ? bt_divide_up(SLACK, tap) : 0),
           height = (p->y.kernel - 1) * p->y.dilation + 1;
    bool contiguous = p->x.dilation == 1 && p->in_pitch == p->inputs;
    size_t column = pixel % p->x.out, row = pixel / p->x.out % p->y.out, n = pixel / p->x.out / p->y.out;
    while (count) {
        const char *image = data + n * p->y.in * line;
        ptrdiff_t top = bt_origin(&p->y, row), left = bt_origin(&p->x, column);
        size_t done = 1;
        /* Reading on into the next row is harmless, but the last row has none after it. */
        size_t needed = (size_t)top + height < p->y.in && line >= SLACK ? p->x.kernel : reach;
        if (contiguous && top >= 0 && left >= 0 && (size_t)top + height <= p->y.in &&
            (size_t)left + needed <= p->x.in) {
            done =
                bt_min(bt_min(count, p->x.out - column), (p->x.in - (size_t)left - needed) / p->x.stride + 1);
            const char *in = image + (size_t)top * line + (size_t)left * tap;
            size_t step = done > 1 ? p->x.stride * tap : 0, down = p->y.dilation * line,
                   chunks = bt_divide_up(bytes, SLACK);
            /* Most first layers have one of these shapes, and too few multiplies to hide a slow copy. */
            if (p->y.kernel == 3 && chunks == 1)
                gather_rows(in, step, down, 3, bytes, 1, out, pitch, done);
            else if (p->y.kernel == 3 && chunks == 3)
                gather_rows(in, step, down, 3, bytes, 3, out, pitch, done);
            else if (p->y.kernel == 7 && chunks == 2)
                gather_rows(in, step, down, 7, bytes, 2, out, pitch, done);
            else
                gather_rows(in, step, down, p->y.kernel, bytes, chunks, out, pitch, done);
        } else {
            gather_taps(p, x, image, top, left, contiguous, out);
        }
        count -= done, out += done * pitch, column += done;
        if (column == p->x.out && (column = 0, ++row == p->y.out)) row = 0, n++;
    }
}

/* Scratch holds sums, room to finish them, the rows in the kernel's type, and the rows as gathered. */
static size_t converted_bytes(const conv_plan *p, const bt_view *x) {
    return x->dtype == p->gemm->input
               ? 0
               : bt_round_up(p->tile_width * p->depth * bt_element_bytes(p->gemm->input), BT_CELL);
}

/* Points `product` at the panel's rows, making them first if this worker has not yet. */
static void find_rows(const bt_step *step, bt_worker *worker, size_t panel, size_t pixel, size_t group,
                      bt_gemm_args *product) {
    const conv_plan *p = step->plan;
    const bt_view *x = &step->views[CONV_X];
    char *converted = worker->scratch + 2 * p->tile_width * BT_CELL,
         *rows = converted + converted_bytes(p, x);
    char *data = bt_at(worker, x, (ptrdiff_t)(group * p->inputs));
    bool ready = worker->prepared == panel + 1;
    size_t pitch = p->in_place ? p->in_pitch : p->depth;
    worker->prepared = panel + 1;
    if (p->in_place)
        rows = data + pixel * pitch * x->element;
    else if (!ready)
        gather_windows(p, x, data, pixel, product->rows, rows);
    product->a = rows, product->pitch = pitch * x->element;
    if (x->dtype == p->gemm->input) return;

    product->a = converted, product->pitch = p->depth * bt_element_bytes(p->gemm->input);
    if (ready) return;
    if (!p->integer) {
        bt_block block = {rows, product->rows, p->depth, (ptrdiff_t)pitch, 1, x->dtype, 1, 0};
        worker->kernels->load(&block, (float *)converted, p->depth);
        return;
    }
    size_t together = pitch == p->depth ? product->rows : 1;
    for (size_t r = 0; r < product->rows; r += together)
        worker->kernels->widen((uint8_t *)rows + r * pitch, (int16_t *)converted + r * p->depth,
                               together * p->depth);
}

static void run(const bt_step *step, bt_worker *worker, size_t index) {
    const conv_plan *p = step->plan;
    conv_task task = conv_task_of(p, index);
    size_t panel = task.tile, group = panel % p->groups;
    size_t pixel = panel / p->groups * p->tile_width, element = bt_element_bytes(p->gemm->input),
           chunk = CHUNK_BYTES / element;
    bt_gemm_args whole = {.rows = bt_min(p->tile_width, p->batch * p->y.out * p->x.out - pixel),
                          .sums = worker->scratch};
    find_rows(step, worker, panel, pixel, group, &whole);

    for (size_t s = task.first; s < task.end; s++) {
        size_t strip = group * p->run_strips + s;
        for (size_t k = 0; k < p->depth; k += chunk) {
            bt_gemm_args part = whole;
            part.depth = bt_min(chunk, p->depth - k);
            part.a = (const char *)whole.a + k * element;
            part.weights = p->weights + strip * p->strip_bytes + k * element * BT_STRIP;
            part.start = k ? whole.sums : p->strips[strip].start, part.start_step = k != 0;
            part.narrow = conv_is_narrow(p, s);
            p->gemm->run(&part);
        }
        bt_conv_finish(step, worker, (conv_patch){pixel, 1, whole.rows, strip, whole.sums, 0},
                       (float *)(worker->scratch + p->tile_width * BT_CELL));
    }
}

/* Up to SCAN weights from `first` on, as the kernel takes them and padded with zeros to `depth`. Returns
 * their size in bytes, or 0 if they do not fit that type. */
static size_t read_weights(const bt_step *step, bt_dtype input, size_t depth, size_t channel, size_t first,
                           void *out) {
    size_t count = bt_min(SCAN, ((const conv_plan *)step->plan)->terms - first),
           element = bt_element_bytes(input);
    size_t padded = bt_min(SCAN, depth - first);
    memset((char *)out + count * element, 0, (padded - count) * element);
    if (input == BT_FLOAT32)
        for (size_t k = 0; k < count; k++) ((float *)out)[k] = bt_conv_float_weight(step, channel, first + k);
    if (input == BT_INT16) bt_conv_integer_weights(step, channel, first, count, out);
    if (input == BT_UINT8) {
        int16_t wide[SCAN], beyond = 0;
        bt_conv_integer_weights(step, channel, first, count, wide);
        for (size_t k = 0; k < count; k++)
            beyond |= (int16_t)((wide[k] + 128) & ~0xFF), ((int8_t *)out)[k] = (int8_t)wide[k];
        if (beyond) return 0;
    }
    return padded * element;
}

/* Adds up 16 magnitudes by the int16 lanes of each bound, and marks the top bit of any that passes 128. */
static void mark_excess(const uint64_t sizes[2], uint64_t excess[]) {
    const uint64_t lanes = 0x0001000100010001, headroom = (0x8000 - 129) * lanes;
    uint64_t octets = 0;
    for (size_t i = 0; i < 2; i++) {
        uint64_t pairs = (sizes[i] & 0xFF * lanes) + (sizes[i] >> 8 & 0xFF * lanes),
                 quads = pairs + (pairs >> 32);
        excess[BT_BOUND_PAIR] |= (pairs + headroom) & 0x8000 * lanes;
        excess[BT_BOUND_QUAD] |= (quads + headroom) & 0x8000 * lanes;
        octets += quads;
    }
    excess[BT_BOUND_OCTET] |= (octets + headroom) & 0x8000 * lanes;
}

/* The kernel for bytes that the weights admit, if any. */
static const bt_gemm *byte_gemm(const bt_step *step, const bt_kernels *kernels) {
    const conv_plan *p = step->plan;
    uint64_t excess[BT_BOUND_OCTET + 1] = {0}, words[SCAN / 8];
    for (size_t channel = 0; channel < p->groups * p->outputs; channel++)
        for (size_t first = 0; first < p->terms; first += SCAN) {
            size_t bytes = read_weights(step, BT_UINT8, bt_round_up(p->terms, 16), channel, first, words);
            if (!bytes) return NULL;
            for (const uint64_t *word = words; word != words + bytes / 8; word += 2) {
                uint64_t positive[2], negative[2];
                for (size_t i = 0; i < 2; i++) {
                    uint64_t signs = word[i] >> 7 & 0x0101010101010101, mask = (signs << 8) - signs;
                    positive[i] = word[i] & ~mask, negative[i] = (~word[i] & mask) + signs;
                }
                mark_excess(positive, excess), mark_excess(negative, excess);
            }
        }
    bt_bound bound = BT_BOUND_OCTET;
    while (excess[bound]) bound--;
    return bt_find_gemm(kernels, BT_UINT8, bound);
}

/* In every layout, each four bytes of a channel's weights go to its lane of the next cell. */
static void pack_channel(const bt_step *step, size_t channel) {
    const conv_plan *p = step->plan;
    char *lane = p->weights + conv_strip_of(p, channel) * p->strip_bytes + conv_lane_of(p, channel) * 4;
    for (size_t first = 0; first < p->terms; first += SCAN) {
        union {
            float floats[SCAN];
            int16_t words[SCAN];
            char bytes[4 * SCAN];
        } row;
        size_t bytes = read_weights(step, p->gemm->input, p->depth, channel, first, &row);
        UNROLLED for (size_t at = 0; at < bytes; at += 4, lane += BT_CELL) memcpy(lane, row.bytes + at, 4);
    }
}

static bool is_identity(const bt_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->in == axis->out;
}

bt_status bt_plan_gemm(bt_step *step, bt_model *model) {
    conv_plan *p = step->plan;
    const bt_view *x = &step->views[CONV_X];
    p->gemm = x->dtype == BT_UINT8 ? byte_gemm(step, &model->kernels) : NULL;
    if (!p->gemm) p->gemm = bt_find_gemm(&model->kernels, p->integer ? BT_INT16 : BT_FLOAT32, BT_BOUND_NONE);
    size_t element = bt_element_bytes(p->gemm->input), pixels = p->batch * p->y.out * p->x.out;
    p->depth = bt_round_up(p->terms, element == 1 ? 8 : 4 / element);
    p->in_place = is_identity(&p->y) && is_identity(&p->x) && p->depth == p->terms;
    BT_TRY(bt_conv_allocate(step, model, p->outputs, (uint64_t)p->depth * element * BT_STRIP,
                            p->gemm->input_shift));
    for (size_t channel = 0; channel < p->groups * p->outputs; channel++) pack_channel(step, channel);

    /* Every kernel's tile divides 12. */
    size_t fitting = bt_min(bt_max(PANEL_BYTES / (p->depth * element), 60), PANEL_ROWS);
    p->tile_width = bt_min(bt_round_up(bt_even_part(pixels, fitting), 12), pixels);
    if ((uint64_t)p->tile_width * p->depth * element > BT_MAX_TENSOR_BYTES / 2) p->tile_width = 1;
    step->run = run;
    bt_conv_divide(step, bt_divide_up(pixels, p->tile_width) * p->groups);
    step->scratch_bytes = p->tile_width * (2 * BT_CELL + (p->in_place ? 0 : gathered_pitch(p, x))) +
                          converted_bytes(p, x) + SLACK;
    bt_name_kernel(step, "gemm", p->gemm->name);
    return BT_OK;
}
