/* Conv as a matrix product, with a row for each output pixel's window. It suits every shape. */
#include "conv.h"

#include <math.h>

enum {
    GEMM_TILE_BYTES = BT_SIZED(256 << 10, 1536), /* of windows, which stay in L2 for every panel */
    FEWEST_PIXELS = BT_SIZED(64, 2),             /* that share one reading of the weights */
    MOST_PIXELS = BT_SIZED(512, 24),
    PIXEL_WORTH = 4,     /* a byte from another core costs as much as this many from a shared cache */
    BLOCK_SUMS = 3072,   /* that stay in L1 for the epilogue */
    SHALLOW_BYTES = 512, /* of a channel's weights, past which the epilogue is a small part */
    WHOLE_TILES = 24,    /* pixels that make whole tiles of every kernel */
    TALL_ROWS = 8,
    TALL_WIDTH = 192,
    SPARSE_PIXELS = 16, /* the fewest that repay bringing weights into L1 */
};

typedef struct {
    conv_plan conv;
    const bt_gemm *gemm;
    conv_tiling tiling;
    conv_windows windows;
    char *weights;
    size_t channel_bytes, group_bytes; /* of those weights */
    size_t pass_runs, pass_bytes;      /* what one call of the kernel sums: whole runs, or a part of one */
    size_t sums_bytes, epilogue_bytes;
    bool may_skip; /* zeros */
#ifndef BT_FIRMWARE
    size_t span, block; /* the channels and pixels whose sums an epilogue takes together; or 0 for a tile's */
#endif
} gemm_plan;

/* Long rows take several passes, over each of which the weights stay in the nearest cache. */
static void multiply_in_passes(const gemm_plan *p, bt_gemm_args whole) {
    size_t weights_step = whole.width * bt_bytes_of(p->gemm->weights), element = bt_bytes_of(p->gemm->input);
    bt_gemm_args pass = whole;
    for (size_t t = 0; t < whole.a.run_count; t += p->pass_runs)
        for (size_t at = 0; at < whole.a.run_bytes; at += p->pass_bytes) {
            pass.a.data = whole.a.data + at;
            pass.a.runs = whole.a.runs + t;
            pass.a.run_count = bt_min(p->pass_runs, whole.a.run_count - t);
            pass.a.run_bytes = bt_min(p->pass_bytes, whole.a.run_bytes - at);
            bool last =
                t + pass.a.run_count == whole.a.run_count && at + pass.a.run_bytes == whole.a.run_bytes;
            pass.epilogue = last ? whole.epilogue : NULL;
            p->gemm->run(&pass);
            if (last) return;
            pass.weights =
                (const char *)pass.weights + pass.a.run_count * pass.a.run_bytes / element * weights_step;
            pass.start = whole.sums;
            pass.start_pitch = whole.width;
        }
}

/* Judged from a sample. Either answer gives the same outputs. */
static bool is_sparse(const bt_windows *a, uint32_t percent) {
    enum { SAMPLES = 16, WORDS = 16 };
    uint32_t zeros = 0, words[WORDS], lines = (uint32_t)(a->run_bytes / sizeof words);
    for (uint32_t i = 0; i < SAMPLES; i++) {
        size_t row = a->rows[(2 * i + 1) * a->row_count / (2 * SAMPLES)],
               run = a->runs[i % (uint32_t)a->run_count];
        memcpy(words, a->data + row + run + i * 7 % lines * sizeof words, sizeof words);
        for (size_t k = 0; k < WORDS; k++) zeros += !words[k];
    }
    return 100 * zeros >= percent * SAMPLES * WORDS;
}

static void multiply_sparse(const gemm_plan *p, bt_gemm_args whole) {
    size_t channels = p->gemm->channels,
           most = bt_round_up(bt_even_part(whole.a.run_bytes, BT_SPARSE_BYTES), 4);
    bt_sparse_args pass = {.rows = whole.a.rows,
                           .row_count = whole.a.row_count,
                           .next = whole.weights,
                           .panel_bytes = channels * p->channel_bytes,
                           .start = whole.start,
                           .sums = whole.sums};
    for (size_t t = 0; t < whole.a.run_count; t++)
        for (size_t at = 0; at < whole.a.run_bytes; at += pass.bytes) {
            size_t left = whole.a.run_bytes - at; /* the last pass must not be too short */
            pass.bytes = left <= BT_SPARSE_BYTES ? left : bt_min(most, left - BT_CACHE_LINE);
            pass.data = whole.a.data + whole.a.runs[t] + at;
            pass.weights = pass.next;
            pass.next = (const char *)pass.weights + pass.bytes * channels;
            if (t + 1 == whole.a.run_count && pass.bytes == left)
                pass.next = (const char *)whole.weights + BT_SPARSE_CHANNELS * p->channel_bytes;
            p->gemm->sparse(&pass);
            pass.start = whole.sums;
            pass.start_pitch = BT_SPARSE_CHANNELS;
        }
}

#ifndef BT_FIRMWARE
/* Some neighbouring pixels, for each span of the task's channels. */
static void multiply_block(const bt_step *step, bt_worker *worker, bt_gemm_args *g, const conv_task *task,
                           size_t pixel) {
    const gemm_plan *p = step->plan;
    for (size_t c = task->first; c < task->end; c += p->span) {
        conv_patch patch = {pixel, g->a.row_count, task->group * p->conv.outputs + c,
                            bt_min(p->span, task->end - c)};
        g->width = bt_round_up(patch.channels, p->gemm->lanes);
        g->weights = p->weights + task->group * p->group_bytes + c * p->channel_bytes;
        g->start = p->conv.start + patch.channel;
        if (conv_is_fused(&p->conv, p->gemm->fused_multiple, patch.channels)) {
            bt_epilogue target = bt_conv_target(step, worker, patch);
            g->epilogue = &target;
            p->gemm->run(g);
            g->epilogue = NULL;
        } else {
            p->gemm->run(g);
            bt_conv_epilogue(step, worker, patch, g->sums, g->width,
                             (float *)(worker->scratch + p->sums_bytes));
        }
    }
}

/* A few pixels at a time, whose sums are still in the nearest cache for the epilogue. */
static void multiply_blocks(const bt_step *step, bt_worker *worker, const bt_windows *a,
                            const conv_task *task, size_t pixel) {
    const gemm_plan *p = step->plan;
    size_t line = p->conv.x.out, lines = task->width < line ? task->rows : 1, pixels = a->row_count / lines;
    bt_gemm_args g = {.a = *a, .sums = worker->scratch};
    for (size_t y = 0; y < lines; y++)
        for (size_t x = 0; x < pixels; x += p->block) {
            g.a.rows = a->rows + y * p->tiling.width + x;
            g.a.row_count = bt_min(p->block, pixels - x);
            multiply_block(step, worker, &g, task, pixel + y * line + x);
        }
}
#endif

static void multiply_tile(const bt_step *step, bt_worker *worker, conv_task task) {
    const gemm_plan *p = step->plan;
    const conv_plan *conv = &p->conv;
    char *sums = worker->scratch, *scratch = sums + p->sums_bytes;
    bt_gemm_args product = {
        .a = bt_find_windows(step, worker, &p->windows, &task, scratch + p->epilogue_bytes), .sums = sums};
    conv_patch patch = {.pixel = (task.image * conv->y.out + task.y) * conv->x.out + task.x,
                        .pixels = product.a.row_count};
    bool sparse =
        BT_SIZED(p->may_skip, false) && is_sparse(&product.a, worker->kernels->speeds->sparse_percent);
#ifndef BT_FIRMWARE
    if (!sparse && p->block) {
        multiply_blocks(step, worker, &product.a, &task, patch.pixel);
        return;
    }
#endif
    for (size_t c = task.first; c < task.end; c += patch.channels) {
        sparse &= task.end - c >= BT_SPARSE_CHANNELS;
        patch.channel = task.group * conv->outputs + c;
        patch.channels = sparse ? BT_SPARSE_CHANNELS : bt_min(p->gemm->channels, task.end - c);
        bt_epilogue target = bt_conv_target(step, worker, patch);
        product.width = bt_round_up(patch.channels, p->gemm->lanes);
        product.weights = p->weights + task.group * p->group_bytes + c * p->channel_bytes;
        product.start = conv->start + patch.channel;
        product.epilogue =
            !sparse && conv_is_fused(conv, p->gemm->fused_multiple, patch.channels) ? &target : NULL;
        (sparse ? multiply_sparse : multiply_in_passes)(p, product);
        if (!product.epilogue) bt_conv_epilogue(step, worker, patch, sums, product.width, (float *)scratch);
    }
}

static void run_conv_gemm(const bt_step *step, bt_worker *worker, size_t index) {
    const gemm_plan *p = step->plan;
    multiply_tile(step, worker, bt_conv_task(&p->conv, &p->tiling, index));
}

#ifndef BT_FIRMWARE
static void run_gemm_rows(const bt_step *step, bt_worker *worker, size_t first, size_t end) {
    const gemm_plan *p = step->plan;
    size_t left = 0, right = p->conv.x.out, width = p->tiling.width, height = step->views[CONV_OUT].shape[1];
    if (p->conv.y.out != height) { /* they are a part of one long row */
        left = first * (right / height);
        right = end * (right / height);
        width = bt_min(bt_round_up(bt_even_part(right - left, width), p->gemm->rows), width);
        first = 0;
        end = 1;
    }
    size_t rows = bt_even_part(end - first, p->tiling.rows);
    for (size_t y = first; y < end; y += rows)
        for (size_t x = left; x < right; x += width)
            for (size_t group = 0; group < p->conv.groups; group++) {
                worker->prepared = 0;
                multiply_tile(step, worker,
                              (conv_task){.group = group,
                                          .y = y,
                                          .x = x,
                                          .rows = bt_min(rows, end - y),
                                          .width = bt_min(width, right - x),
                                          .end = conv_group_outputs(&p->conv, group)});
            }
}
#endif

static bt_status pack_gemm(bt_model *model, gemm_plan *p) {
    const conv_plan *conv = &p->conv;
    const bt_gemm *gemm = p->gemm;
    p->channel_bytes = bt_round_up(conv->weights.terms, gemm->step) * bt_bytes_of(gemm->weights);
    uint64_t group_bytes = (uint64_t)bt_round_up(conv->outputs, gemm->lanes) * p->channel_bytes;
    p->group_bytes = (size_t)group_bytes;
    bool fresh;
    conv_layout layout = {.kernel = gemm, .sizes = {conv->groups}};
    p->weights = bt_packed_weights(model, &conv->weights, layout, conv->groups * group_bytes, &fresh);
    if (!p->weights) return bt_out_of_memory();
    for (size_t g = 0; fresh && g < conv->groups; g++)
        for (size_t c = 0; c < conv->outputs; c += gemm->channels)
            bt_pack_panel(&conv->weights, gemm, g * conv->outputs + c,
                          bt_min(gemm->channels, conv_group_outputs(conv, g) - c), 0, conv->weights.terms,
                          p->weights + g * p->group_bytes + c * p->channel_bytes);
    return BT_OK;
}

static bool is_identity(const bt_axis *axis) {
    return axis->kernel == 1 && axis->stride == 1 && axis->in == axis->out;
}

/* Whole rows of the output, or a part of one, so that a tile's pixels are evenly spaced. */
static void choose_tile(gemm_plan *p) {
    const conv_plan *conv = &p->conv;
    size_t row_bytes = conv->weights.terms * bt_bytes_of(p->gemm->input), tile = p->gemm->rows;
    size_t most = bt_min(bt_max(GEMM_TILE_BYTES / row_bytes, FEWEST_PIXELS), MOST_PIXELS);
    if ((uint64_t)most * row_bytes > BT_MAX_TENSOR_BYTES / 4) most = 1;
    /* Threads that divide the pixels each keep their own, which beats dividing all but large weights. */
    size_t pixels = conv->y.out * conv->x.out;
    bool light = conv->weights.terms * conv->outputs < PIXEL_WORTH * pixels * (conv->inputs + conv->outputs);
    bool one_panel = BT_SIZED(p->gemm->sparse && conv->outputs == BT_SPARSE_CHANNELS, false);
    if ((light || one_panel) && pixels >= 4 * tile)
        most = bt_min(most, bt_round_up(bt_divide_up(pixels, 2), conv->y.out > 1 ? conv->x.out : tile));
    if (conv->x.out <= most) {
        p->tiling.width = conv->x.out;
        p->tiling.rows = bt_even_part(conv->y.out, most / conv->x.out);
        /* With one panel the tiles are the only tasks, and two threads cannot share three. */
        size_t tiles = bt_divide_up(conv->y.out, p->tiling.rows);
        if (BT_SIZED(conv->outputs <= p->gemm->channels && tiles > 1, false))
            p->tiling.rows = bt_divide_up(conv->y.out, bt_round_up(tiles, 2));
    } else {
        p->tiling.width =
            bt_min(bt_round_up(bt_even_part(conv->x.out, most), most > 1 ? tile : 1), conv->x.out);
        p->tiling.rows = 1;
    }
}

#ifndef BT_FIRMWARE
/* Tiles of a row or two would copy each row of the input several times, which a light layer cannot hide. It
 * takes tall ones instead, whose rows are each a block. */
static bool choose_tall_tile(gemm_plan *p) {
    const conv_plan *conv = &p->conv;
    size_t rows = TALL_ROWS / conv->y.stride;
    bool tall = conv->y.kernel > conv->y.stride && conv->x.kernel >= conv->x.stride &&
                conv->y.dilation == 1 && conv->x.dilation == 1 && p->channel_bytes <= SHALLOW_BYTES &&
                conv->outputs < BT_SPARSE_CHANNELS && 2 * p->tiling.rows <= bt_min(rows, conv->y.out);
    if (!tall) return false;
    p->tiling.rows = bt_even_part(conv->y.out, rows);
    p->tiling.width = bt_min(bt_round_up(bt_even_part(conv->x.out, TALL_WIDTH), WHOLE_TILES), conv->x.out);
    return true;
}
#endif

static void choose_passes(gemm_plan *p) {
    const bt_windows *a = &p->windows.found;
    size_t most = p->gemm->pass_bytes;
    bool single = !most || p->tiling.rows * p->tiling.width <= p->gemm->rows; /* no weight is read twice */
    p->pass_runs = single ? a->run_count : bt_even_part(a->run_count, most / a->run_bytes);
    p->pass_bytes = single ? a->run_bytes : bt_round_up(bt_even_part(a->run_bytes, most), BT_CACHE_LINE);
}

#ifndef BT_FIRMWARE
static void choose_blocks(gemm_plan *p, bool tall) {
    const bt_gemm *gemm = p->gemm;
    size_t fused = p->conv.integer ? p->conv.outputs : gemm->channels; /* floats need only whole panels */
    bool shallow = p->channel_bytes <= SHALLOW_BYTES || p->tiling.rows * p->tiling.width == 1;
    if (!tall && (!shallow || conv_is_fused(&p->conv, gemm->fused_multiple, fused))) return;
    p->span =
        bt_min(gemm->spans ? BT_MAX_CHANNELS : gemm->channels, bt_round_up(p->conv.outputs, gemm->lanes));
    p->block = BLOCK_SUMS / p->span / WHOLE_TILES * WHOLE_TILES;
}
#endif

/* Skipping a float's step can change only the sign of a zero sum, if the weights are finite. Adding any
 * offset but -0 hides that. */
static bool zeros_add_nothing(const bt_step *step, const conv_plan *p) {
    if (p->integer) return step->views[CONV_X].zero_point == 0; /* or zeros are rare */
    bool hidden = bt_weights_are_finite(&p->weights);
    for (size_t c = 0; c < p->weights.channels; c++)
        hidden &= p->epilogue.offset[c] != 0 || !signbit(p->epilogue.offset[c]);
    return hidden;
}

bt_status bt_plan_gemm(bt_step *step, bt_model *model, const conv_plan *conv, const bt_gemm *gemm) {
    gemm_plan p = {.conv = *conv, .gemm = gemm};
    if (is_identity(&conv->y) && is_identity(&conv->x)) { /* one long row of pixels */
        p.conv.x.in = p.conv.x.out = conv->batch * conv->y.out * conv->x.out;
        p.conv.y.in = p.conv.y.out = p.conv.batch = 1;
    }
#ifndef BT_FIRMWARE
    if (!step->views[CONV_RESIDUAL].tensor) p.conv.residual_pitch = 0;
    BT_TRY(bt_widen_conv(model, step->views[CONV_X].dtype, &p.conv, &p.gemm));
    gemm = p.gemm;
    conv = &p.conv;
#endif
    BT_TRY(bt_plan_epilogue(step, model, &p.conv, gemm->input == BT_INT8 ? 128 : BT_SIZED(gemm->shift, 0)));
    BT_TRY(pack_gemm(model, &p));
    choose_tile(&p);
#ifndef BT_FIRMWARE
    bool tall = choose_tall_tile(&p);
#endif
    BT_TRY(bt_plan_windows(step, model, gemm, &p.conv, &p.tiling, &p.windows));
    choose_passes(&p);
    size_t pixels = p.tiling.rows * p.tiling.width;
    p.may_skip = BT_SIZED(gemm->sparse, false) && conv->outputs >= BT_SPARSE_CHANNELS &&
                 pixels >= SPARSE_PIXELS && p.windows.found.run_bytes >= BT_SPARSE_BYTES / 2 &&
                 zeros_add_nothing(step, &p.conv);
    size_t panel = p.may_skip ? BT_SPARSE_CHANNELS : gemm->channels;
#ifndef BT_FIRMWARE
    choose_blocks(&p, tall);
#endif
    bt_conv_divide(step, &p.conv, &p.tiling, panel);
    p.sums_bytes = bt_round_up(
        BT_SIZED(bt_max(tall ? 0 : pixels * panel, bt_min(p.block, pixels) * p.span), pixels * panel) *
            sizeof(int32_t),
        BT_CACHE_LINE);
    step->multiplies = (uint64_t)p.conv.batch * p.conv.y.out * p.conv.x.out * conv->groups *
                       (p.group_bytes / bt_bytes_of(gemm->weights));
    step->run = run_conv_gemm;
    if (BT_SIZED(p.conv.y.out * p.conv.x.out % step->views[CONV_OUT].shape[1] == 0,
                 false)) /* no folded pixel spans two rows */
        bt_offer_rows(step, &p.conv.y, run_gemm_rows);
    p.epilogue_bytes = conv_epilogue_bytes(&p.conv, p.sums_bytes);
    step->scratch_bytes = p.sums_bytes + p.epilogue_bytes + p.windows.bytes;
    bt_name_kernel(step, "gemm", gemm->name);
    return bt_keep_plan(step, model, &p, sizeof p);
}
