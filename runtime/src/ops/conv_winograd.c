/* A 3x3 Conv on bytes by Winograd's F(4, 3): 36 multiplies for each 4x4 square of outputs, not 144.
 *
 * It is exact. The weight transform is scaled by 24 on each axis to make it whole, except that its last row
 * is a quarter of that so as to fit int16; the output transform restores the 4. The sums are then 576 times
 * too large, and wrap. Multiplying by the inverse of 9 modulo 2^32 and shifting by 6 recovers any true sum
 * under 2^25.
 *
 * A square at the edge has fewer outputs along an axis, and needs fewer positions. Position 5 serves only
 * the fourth output. For one or two outputs the square reads its inputs in the order (0, 1, 2, 1, 2, 3),
 * which makes positions 3 and 4 zero, and puts the second output in the fourth place.
 */
#include "conv.h"

enum {
    POSITIONS = 36,
    SQUARES = 32, /* in a tile, which share one reading of the weights */
    MOST_SQUARES = 2 * SQUARES,
    WINOGRAD_TILE_BYTES = 448 << 10, /* of inputs and products, which stay in L2 */
    MAX_WEIGHT = INT16_MAX / 144,
    WINOGRAD_MAX_CHANNELS = 1 << 14,
    WINOGRAD_SCAN = 256
};

/* A tile is a few squares. Scratch holds each stage for all of them. */
typedef struct {
    conv_plan conv;
    const bt_gemm *gemm;
    conv_tiling tiling;
    bt_axis y, x;         /* of the layer. `conv` has the outputs of a phase, */
    size_t batch, images; /* and counts a tile's images as one. These are in all, and in a tile. */
    size_t group_weights;
    size_t depth;
    int16_t *weights;                                 /* for each panel, its 36 positions */
    uint32_t rows[MOST_SQUARES];                      /* of the products */
    size_t input_stride, product_stride;              /* elements between positions */
    size_t products, sums, epilogue_scratch, padding; /* bytes into scratch, which starts with the inputs */
} winograd_plan;

/* A tile's squares, in the order that leaves each position a run of them to multiply: those at the right
 * edge, then the whole ones, those at the bottom edge, and the corner. */
typedef struct {
    size_t images, down, across;      /* the last two count an image's whole squares */
    size_t bottom, right;             /* the outputs past those */
    size_t whole, lower, corner, end; /* where each kind starts */
} square_grid;

static square_grid squares_of(const winograd_plan *p, const conv_task *task) {
    square_grid s = {.images = bt_min(p->images, p->batch - task->image * p->images),
                     .down = task->rows / 4,
                     .across = task->width / 4,
                     .bottom = task->rows % 4,
                     .right = task->width % 4};
    s.whole = s.right ? s.images * s.down : 0;
    s.lower = s.whole + s.images * s.down * s.across;
    s.corner = s.lower + (s.bottom ? s.images * s.across : 0);
    s.end = s.corner + (s.bottom && s.right ? s.images : 0);
    return s;
}

static size_t square_index(const square_grid *s, size_t image, size_t y, size_t x) {
    if (y == s->down) return x == s->across ? s->corner + image : s->lower + image * s->across + x;
    return x == s->across ? image * s->down + y : s->whole + (image * s->down + y) * s->across + x;
}

/* Whether a square at the edge, of so many outputs, multiplies this position. */
static bool needs(size_t outputs, size_t position) {
    return position < 3 || (position == 5 ? outputs == 2 : outputs == 3);
}

/* An image of a tile: which of the batch it is in, and its phases. */
typedef struct {
    size_t index, y, x;
} phased_image;

static phased_image image_of(const winograd_plan *p, const conv_task *task, size_t image) {
    size_t index = task->image * p->images + image, down = conv_phases(&p->y), across = conv_phases(&p->x);
    return (phased_image){index / across / down, index / across % down, index % across};
}

/* The coordinates that a square reads along an axis, from the phase's output `first` on. */
static void find_coordinates(const bt_axis *axis, size_t phase, size_t first, bool whole, size_t found[6]) {
    size_t origin = first * axis->dilation + phase - axis->before;
    UNROLLED for (size_t i = 0; i < 6; i++) found[i] = origin + (i < 3 || whole ? i : i - 2) * axis->dilation;
}

/* A square's pixels take as long to find as 32 channels to transform, so most are the last one's, moved. */
static void transform_inputs(const bt_step *step, bt_worker *worker, const conv_task *task,
                             const square_grid *s, size_t image) {
    const winograd_plan *p = step->plan;
    const bt_view *in = &step->views[CONV_X];
    phased_image at = image_of(p, task, image);
    size_t inputs = p->conv.inputs, pitch = p->conv.in_pitch, line = p->x.in * pitch,
           move = 4 * p->x.dilation * pitch;
    const uint8_t *data =
        (const uint8_t *)bt_at(worker, in, (ptrdiff_t)(at.index * p->y.in * line + task->group * inputs));
    const uint8_t *padding = memset(worker->scratch + p->padding, in->zero_point, inputs), *pixels[POSITIONS];
    for (size_t y = 0; 4 * y < task->rows; y++) {
        size_t rows[6], columns[6];
        find_coordinates(&p->y, at.y, task->y + 4 * y, y < s->down || s->bottom == 3, rows);
        bool was_inside = false, tall = rows[0] < p->y.in && rows[5] < p->y.in;
        for (size_t x = 0; 4 * x < task->width; x++) {
            find_coordinates(&p->x, at.x, task->x + 4 * x, x < s->across || s->right == 3, columns);
            bool inside = tall && x < s->across && columns[0] < p->x.in && columns[5] < p->x.in;
            if (inside && was_inside)
                for (size_t i = 0; i < POSITIONS; i++) pixels[i] += move;
            else
                for (size_t i = 0; i < 6; i++) {
                    size_t width = rows[i] < p->y.in ? p->x.in : 0;
                    UNROLLED for (size_t j = 0; j < 6; j++) pixels[6 * i + j] =
                        columns[j] < width ? data + rows[i] * line + columns[j] * pitch : padding;
                }
            was_inside = inside;
            int16_t *out = (int16_t *)worker->scratch + square_index(s, image, y, x) * p->depth;
            bt_kernel(worker->kernels, winograd_input)(pixels, inputs, out, p->input_stride);
        }
    }
}

static void multiply_positions(const winograd_plan *p, char *scratch, const square_grid *s,
                               const int16_t *weights, size_t width) {
    bt_gemm_args product = {.a = {.runs = bt_zeros, .run_count = 1, .run_bytes = 2 * p->depth},
                            .width = width,
                            .start = bt_zeros};
    for (size_t y = 0, i = 0; y < 6; y++)
        for (size_t x = 0; x < 6; x++, i++) {
            bool no_right = !needs(s->right, x), no_bottom = !needs(s->bottom, y);
            size_t first = no_right ? s->whole : 0, end = no_bottom  ? s->lower
                                                          : no_right ? s->corner
                                                                     : s->end;
            int32_t *products = (int32_t *)(scratch + p->products) + i * p->product_stride;
            if (first) memset(products, 0, first * width * sizeof *products);
            if (end < s->end) memset(products + end * width, 0, (s->end - end) * width * sizeof *products);
            product.a.data = scratch + i * p->input_stride * sizeof(int16_t);
            product.a.rows = p->rows + first;
            product.a.row_count = end - first;
            product.weights = weights + i * width * p->depth;
            product.sums = products + first * width;
            if (first < end) p->gemm->run(&product);
        }
}

/* A row of squares at a time, whose sums stay in the L1 cache. */
static void transform_outputs(const bt_step *step, const bt_worker *worker, const conv_task *task,
                              const square_grid *s, size_t image, conv_patch patch, size_t width) {
    const winograd_plan *p = step->plan;
    const conv_plan *conv = &p->conv;
    const int32_t *products = (const int32_t *)(worker->scratch + p->products);
    int32_t *sums = (int32_t *)(worker->scratch + p->sums);
    phased_image at = image_of(p, task, image);
    size_t line = bt_round_up(task->width, 4) * width, left = task->x * p->x.dilation + at.x;
    if (left >= p->x.out) return; /* a later phase may have one output fewer */
    size_t pixels = bt_min(task->width, bt_divide_up(p->x.out - left, p->x.dilation));
    /* Then the rows of whole squares are one run. */
    bool dense = pixels == p->x.out && !s->right && p->y.dilation == 1;
    for (size_t y = 0, rows; y < task->rows; y += rows) {
        size_t top = (task->y + y) * p->y.dilation + at.y;
        if (top >= p->y.out) break;
        for (size_t x = 0; y % 4 == 0 && 4 * x < task->width; x++)
            bt_kernel(worker->kernels, winograd_output)(products + square_index(s, image, y / 4, x) * width,
                                                        p->product_stride, width, conv->start + patch.channel,
                                                        sums + 4 * x * width, line);
        int32_t *row = sums + (s->bottom == 2 && y + 1 == task->rows ? 3 : y % 4) * line,
                *half = row + 4 * s->across * width;
        if (s->right == 2) memcpy(half + width, half + 3 * width, width * sizeof *half);
        rows = dense && y < 4 * s->down ? 4 : 1;
        patch.pixel = (at.index * p->y.out + top) * p->x.out + left;
        patch.pixels = rows * pixels;
        bt_conv_epilogue(step, worker, patch, row, width, (float *)(worker->scratch + p->epilogue_scratch));
    }
}

static void run_conv_winograd(const bt_step *step, bt_worker *worker, size_t index) {
    const winograd_plan *p = step->plan;
    conv_task task = bt_conv_task(&p->conv, &p->tiling, index);
    square_grid s = squares_of(p, &task);
    for (size_t i = 0; worker->prepared != task.tile + 1 && i < s.images; i++)
        transform_inputs(step, worker, &task, &s, i);
    worker->prepared = task.tile + 1;
    for (size_t c = task.first; c < task.end; c += p->gemm->channels) {
        conv_patch patch = {.channel = task.group * p->conv.outputs + c,
                            .channels = bt_min(p->gemm->channels, task.end - c)};
        size_t width = bt_round_up(patch.channels, p->gemm->lanes);
        multiply_positions(p, worker->scratch, &s,
                           p->weights + task.group * p->group_weights + c * POSITIONS * p->depth, width);
        for (size_t i = 0; i < s.images; i++) transform_outputs(step, worker, &task, &s, i, patch, width);
    }
}

/* G g, from the first three of six lines to all six. */
static void transform_lines(int16_t *restrict g0, int16_t *restrict g1, int16_t *restrict g2,
                            int16_t *restrict g3, int16_t *restrict g4, int16_t *restrict g5, size_t count) {
    for (size_t i = 0; i < count; i++) {
        int a = g0[i], b = g1[i], c = g2[i];
        g0[i] = (int16_t)(6 * a);
        g1[i] = (int16_t)(-4 * (a + b + c));
        g2[i] = (int16_t)(-4 * (a - b + c));
        g3[i] = (int16_t)(a + 2 * b + 4 * c);
        g4[i] = (int16_t)(a - 2 * b + 4 * c);
        g5[i] = (int16_t)(6 * c);
    }
}

static void transform_weights(int16_t *g, size_t n) {
    transform_lines(g, g + n, g + 2 * n, g + 3 * n, g + 4 * n, g + 5 * n, n);
}

static bt_status pack_winograd(bt_model *model, winograd_plan *p) {
    const conv_plan *conv = &p->conv;
    const bt_gemm *gemm = p->gemm;
    uint64_t count = (uint64_t)bt_round_up(conv->outputs, gemm->lanes) * POSITIONS * p->depth;
    conv_layout layout = {.kernel = gemm, .sizes = {conv->groups, POSITIONS}};
    bool fresh;
    p->group_weights = (size_t)count;
    p->weights = (int16_t *)bt_packed_weights(model, &conv->weights, layout,
                                              conv->groups * count * sizeof(int16_t), &fresh);
    if (!p->weights) return bt_out_of_memory();
    for (size_t g = 0; fresh && g < conv->groups; g++)
        for (size_t c = 0; c < conv->outputs; c += gemm->channels) {
            size_t channels = bt_min(gemm->channels, conv->outputs - c);
            size_t position = bt_round_up(channels, gemm->lanes) * p->depth;
            int16_t *panel = p->weights + g * p->group_weights + c * POSITIONS * p->depth;
            for (size_t tap = 0; tap < 9; tap++)
                bt_pack_panel(&conv->weights, gemm, g * conv->outputs + c, channels, tap * conv->inputs,
                              conv->inputs, (char *)(panel + (tap / 3 * 6 + tap % 3) * position));
            for (size_t y = 0; y < 3; y++) transform_weights(panel + 6 * y * position, position);
            transform_weights(panel, 6 * position);
        }
    return BT_OK;
}

static bool fits(const conv_weights *weights, size_t channel) {
    int32_t sum = 0, size = 0;
    int16_t largest = 0, w[WINOGRAD_SCAN];
    for (size_t first = 0; first < weights->terms; first += WINOGRAD_SCAN) {
        size_t count = bt_min(WINOGRAD_SCAN, weights->terms - first);
        bt_read_weights(weights, channel, first, count, BT_INT16, w);
        for (size_t k = 0; k < count; k++) {
            int16_t one = (int16_t)(w[k] < 0 ? -w[k] : w[k]);
            sum += w[k];
            size += one;
            largest = one > largest ? one : largest;
        }
    }
    return largest <= MAX_WEIGHT && (size + (sum < 0 ? -sum : sum)) / 2 < (1 << 25) / 255;
}

bool bt_winograd_is_exact(const conv_plan *p) {
    bool exact = p->inputs <= WINOGRAD_MAX_CHANNELS;
    for (size_t channel = 0; exact && channel < p->weights.channels; channel++)
        exact = fits(&p->weights, channel);
    return exact;
}

/* An odd number of cache lines, so that the positions fall in different cache sets. */
static size_t odd_lines(size_t bytes) { return (bt_divide_up(bytes, BT_CACHE_LINE) | 1) * BT_CACHE_LINE; }

static size_t winograd_panel_width(const winograd_plan *p) {
    return bt_min(p->gemm->channels, bt_round_up(p->conv.outputs, p->gemm->lanes));
}

static void lay_out_scratch(bt_step *step, winograd_plan *p) {
    size_t squares = p->images * p->tiling.rows * p->tiling.width / 16;
    size_t width = winograd_panel_width(p);
    size_t line = bt_round_up(p->tiling.width * width * sizeof(int32_t), BT_CACHE_LINE);
    for (size_t i = 0; i < squares; i++) p->rows[i] = (uint32_t)(i * p->depth * sizeof(int16_t));
    p->input_stride = odd_lines(squares * p->depth * sizeof(int16_t)) / sizeof(int16_t);
    p->product_stride = odd_lines(squares * width * sizeof(int32_t)) / sizeof(int32_t);
    p->products = POSITIONS * p->input_stride * sizeof(int16_t);
    p->sums = p->products + POSITIONS * p->product_stride * sizeof(int32_t);
    p->epilogue_scratch = p->sums + 4 * line;
    p->padding = p->epilogue_scratch + 4 * line;
    step->scratch_bytes = p->padding + p->conv.inputs;
}

/* A large map with few channels has larger tiles, or it would spend much of its time between products. */
static size_t most_squares(const winograd_plan *p) {
    size_t bytes = POSITIONS * (p->depth * sizeof(int16_t) + winograd_panel_width(p) * sizeof(int32_t));
    bool large = p->conv.y.out * p->conv.x.out >= 2 * 16 * MOST_SQUARES;
    return large && MOST_SQUARES * bytes <= WINOGRAD_TILE_BYTES ? MOST_SQUARES : SQUARES;
}

bt_status bt_plan_winograd(bt_step *step, bt_model *model, const conv_plan *conv) {
    winograd_plan p = {.conv = *conv,
                       .y = conv->y,
                       .x = conv->x,
                       .gemm = bt_find_gemm(&model->kernels, BT_INT16, BT_BOUND_NONE)};
    p.depth = bt_round_up(conv->inputs, p.gemm->step);
    BT_TRY(bt_plan_epilogue(step, model, &p.conv, 0));
    BT_TRY(pack_winograd(model, &p));

    p.conv.epilogue.pitch *= conv_phases(&p.x);
    p.conv.epilogue.residual_pitch *= conv_phases(&p.x);
    p.conv.y.out = conv_phase_length(&p.y);
    p.conv.x.out = conv_phase_length(&p.x);
    p.batch = conv->batch * conv_phases(&p.y) * conv_phases(&p.x);
    p.images = bt_even_part(p.batch, SQUARES / (conv_squares(&p.y) * conv_squares(&p.x)));
    p.conv.batch = bt_divide_up(p.batch, p.images);

    size_t most = most_squares(&p), across = bt_even_part(conv_squares(&p.x), most);
    p.tiling.width = 4 * across;
    p.tiling.rows = 4 * bt_even_part(conv_squares(&p.y), most / across);
    bt_conv_divide(step, &p.conv, &p.tiling, p.gemm->channels);
    lay_out_scratch(step, &p);
    step->multiplies = (uint64_t)p.batch * conv_positions(&p.y) * conv_positions(&p.x) * conv->groups *
                       (p.group_weights / POSITIONS);
    step->run = run_conv_winograd;
    bt_name_kernel(step, "winograd", p.gemm->name);
    return bt_keep_plan(step, model, &p, sizeof p);
}
