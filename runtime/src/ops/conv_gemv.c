/* A Conv of one output pixel whose weights are too large for a core's caches. It waits for memory, so it
 * keeps a row of weights for each input, and reads only those of inputs that are not zero. */
#include "conv.h"

#ifndef BT_FIRMWARE
enum {
    GEMV_BYTES = 1 << 20, /* the fewest weights */
    GEMV_WIDTH = 512, /* of a task. A CPU would fetch shorter rows that are skipped along with the others. */
};

typedef struct {
    conv_plan conv;
    const bt_gemm *gemm;
    const int8_t *weights; /* [task][term][width] */
    size_t width;
} gemv_plan;

typedef struct {
    int32_t sums[GEMV_WIDTH];
    float epilogue[GEMV_WIDTH];
    size_t count; /* of the inputs that are not zero, whose terms and values follow */
} gemv_scratch;

static void run_conv_gemv(const bt_step *step, bt_worker *worker, size_t task) {
    const gemv_plan *p = step->plan;
    const bt_view *in = &step->views[CONV_X];
    size_t depth = p->conv.weights.terms;
    gemv_scratch *s = (gemv_scratch *)worker->scratch;
    uint32_t *terms = (uint32_t *)(s + 1);
    int16_t *values = (int16_t *)(terms + depth + 2 * BT_GEMV_STEP);
    if (!worker->prepared) {
        const void *x = bt_at(worker, in, 0);
        size_t count = 0;
        for (size_t k = 0; k < depth; k++) {
            int16_t value = in->dtype == BT_UINT8 ? ((const uint8_t *)x)[k] : ((const int16_t *)x)[k];
            terms[count] = (uint32_t)k;
            values[count] = value;
            count += value != 0;
        }
        memset(terms + count, 0, 2 * BT_GEMV_STEP * sizeof *terms);
        memset(values + count, 0, BT_GEMV_STEP * sizeof *values);
        s->count = bt_round_up(count, BT_GEMV_STEP);
        worker->prepared = 1;
    }
    conv_patch patch = {.pixels = 1, .channel = task * p->width};
    patch.channels = bt_min(p->width, p->conv.outputs - patch.channel);
    p->gemm->gemv(&(bt_gemv_args){.terms = terms,
                                  .values = values,
                                  .count = s->count,
                                  .weights = p->weights + patch.channel * depth,
                                  .width = p->width,
                                  .sums = s->sums});
    for (size_t c = 0; c < patch.channels; c++)
        s->sums[c] = (int32_t)((uint32_t)s->sums[c] + (uint32_t)p->conv.start[patch.channel + c]);
    bt_conv_epilogue(step, worker, patch, s->sums, bt_round_up(patch.channels, BT_MAX_LANES), s->epilogue);
}

static bool is_one_window(const bt_axis *axis) {
    return axis->out == 1 && !axis->before && axis->kernel == axis->in && axis->dilation == 1;
}

/* With another zero point, zeros are rare. */
bool bt_gemv_pays(const bt_step *step, const bt_model *model, const conv_plan *p) {
    return p->integer && p->batch == 1 && p->groups == 1 && is_one_window(&p->y) && is_one_window(&p->x) &&
           (p->weights.terms == p->inputs || p->in_pitch == p->inputs) && !step->views[CONV_X].zero_point &&
           p->outputs >= GEMV_WIDTH / 2 && p->outputs * p->weights.terms >= GEMV_BYTES &&
           bt_find_gemm(&model->kernels, BT_INT16, BT_BOUND_NONE)->gemv && bt_weights_are_bytes(&p->weights);
}

/* A square at a time, so that neither side's cache lines are fetched twice. */
static void transpose_weights(const conv_weights *w, size_t width, int8_t *out) {
    enum { SIDE = BT_GEMV_CHANNELS };
    int8_t square[SIDE][SIDE] = {0};
    for (size_t c = 0; c < w->channels; c += SIDE)
        for (size_t k = 0; k < w->terms; k += SIDE) {
            size_t count = bt_min(SIDE, w->terms - k);
            for (size_t i = 0; i < bt_min(SIDE, w->channels - c); i++)
                bt_read_weights(w, c + i, k, count, BT_INT8, square[i]);
            int8_t *row = out + (c / width * w->terms + k) * width + c % width;
            for (size_t j = 0; j < count; j++, row += width)
                for (size_t i = 0; i < SIDE; i++) row[i] = (int8_t)(square[i][j] ^ (i % 2 ? 0 : INT8_MIN));
        }
}

bt_status bt_plan_gemv(bt_step *step, bt_model *model, const conv_plan *conv) {
    gemv_plan p = {.conv = *conv,
                   .gemm = bt_find_gemm(&model->kernels, BT_INT16, BT_BOUND_NONE),
                   .width = bt_round_up(bt_even_part(conv->outputs, GEMV_WIDTH), BT_GEMV_CHANNELS)};
    BT_TRY(bt_plan_epilogue(step, model, &p.conv, 0));
    step->tasks = bt_divide_up(conv->outputs, p.width);
    step->multiplies = (uint64_t)step->tasks * p.width * conv->weights.terms;
    bool fresh;
    conv_layout layout = {.kernel = p.gemm, .sizes = {0, 0, 0, p.width}};
    int8_t *weights = (int8_t *)bt_packed_weights(model, &conv->weights, layout, step->multiplies, &fresh);
    if (!weights) return bt_out_of_memory();
    if (fresh) transpose_weights(&conv->weights, p.width, weights);
    p.weights = weights;
    step->scratch_bytes = sizeof(gemv_scratch) +
                          (conv->weights.terms + 2 * BT_GEMV_STEP) * (sizeof(uint32_t) + sizeof(int16_t));
    step->run = run_conv_gemv;
    bt_name_kernel(step, "gemv", p.gemm->name);
    return bt_keep_plan(step, model, &p, sizeof p);
}
#endif
