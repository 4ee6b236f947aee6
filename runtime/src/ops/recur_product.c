/* Packing and running a recurrent layer's products. */
#include "conv.h"
#include "recur.h"

float *bt_padded_gates(bt_model *model, const char *values, size_t gates, size_t units) {
    size_t width = bt_round_up(units, BT_MAX_LANES);
    float *padded = bt_precomputed_block(model, gates * width, sizeof(float));
    for (size_t gate = 0; BT_PRECOMPUTING && padded && gate < gates; gate++)
        memcpy(padded + gate * width, values + gate * units * sizeof(float), units * sizeof(float));
    return padded;
}

/* A panel may span gates, with their padding between them. */
static void pack_panel(const conv_weights *w, const recur_source *source, const recur_product *p,
                       size_t first, char *out) {
    const bt_gemm *gemm = p->gemm;
    size_t width = bt_min(gemm->channels, p->columns - first), padded = p->columns / source->gates;
    size_t group_bytes = gemm->group * bt_bytes_of(gemm->weights);
    for (size_t c = 0; c < width; c++) {
        size_t gate = (first + c) / padded, unit = (first + c) % padded;
        char *lane = out + c * group_bytes;
        for (size_t k = 0; unit < source->units && k < w->terms;
             k += gemm->group, lane += width * group_bytes)
            bt_read_weights(w, gate * source->units + unit, k, bt_min(gemm->group, w->terms - k),
                            gemm->weights, lane);
    }
    if (gemm->arrange) gemm->arrange(out, width * p->column_bytes);
}

/* A step reads each weight once, so their bytes are what it waits for. Where products of bytes are twice as
 * fast as those of int16, a row's low and high bytes go through one as two rows. */
static const bt_gemm *integer_gemm(bt_model *model, const conv_weights *w) {
    const bt_kernels *kernels = &model->kernels;
    const bt_gemm *bytes = bt_find_gemm(kernels, BT_UINT8, BT_BOUND_NONE);
    bool pays =
        bytes && !bytes->symmetric && kernels->speeds->bytes[BT_BOUND_NONE] >= 1.8f * kernels->speeds->int16;
    return pays ? bytes
                : BT_SIZED(bt_choose_gemm(model, BT_INT16, w),
                           ((void)w, bt_find_gemm(kernels, BT_INT16, BT_BOUND_NONE)));
}

/* The two rows share a start, which so counts 257 times. It undoes what splitting adds to each word. */
static void find_starts(const conv_weights *w, const recur_source *source, const recur_product *p,
                        uint32_t *starts) {
    const uint32_t inverse_of_257 = 0xFF00FF01, undone = p->gemm->input == BT_INT8 ? 128 : 0u - 32768;
    for (size_t c = 0; c < w->channels; c++)
        starts[c / source->units * (p->columns / source->gates) + c % source->units] =
            bt_weight_sum(w, c) * undone * inverse_of_257;
}

bt_status bt_plan_recur_product(bt_model *model, const recur_source *source, recur_product *p) {
    bool integer = source->scales != NULL, fresh;
    conv_weights w = {.data = source->weights,
                      .dtype = integer ? BT_INT8 : BT_FLOAT32,
                      .channels = source->gates * source->units,
                      .terms = source->terms};
    const bt_gemm *gemm =
        integer ? integer_gemm(model, &w) : bt_find_gemm(&model->kernels, BT_FLOAT32, BT_BOUND_NONE);
    size_t terms = bt_round_up(source->terms, gemm->step), element = bt_bytes_of(gemm->input);
    float *bias = bt_padded_gates(model, source->bias, source->gates, source->units);
    *p = (recur_product){
        .gemm = gemm,
        .bias = bias,
        .terms = source->terms,
        .scales = integer ? bt_padded_gates(model, source->scales, source->gates, source->units) : NULL,
        .pitch = bt_round_up(source->terms, BT_MAX_LANES),
        .columns = source->gates * bt_round_up(source->units, BT_MAX_LANES),
        .run_bytes = terms * element,
        .column_bytes = terms * bt_bytes_of(gemm->weights),
        .levels = (float)bt_min(BT_WORD_LEVELS, INT32_MAX / 128 / source->terms)};
    for (size_t r = 0; r < 2 * RECUR_ROWS; r++) p->rows[r] = (uint32_t)(r * p->pitch * element);

    conv_layout layout = {.kernel = gemm, .sizes = {0, 0, source->gates}}; /* unlike any Dense's */
    size_t start_bytes = element == 1 ? sizeof *p->starts : 0;
    char *packed =
        bt_packed_weights(model, &w, layout, (uint64_t)p->columns * (p->column_bytes + start_bytes), &fresh);
    if (!packed || !p->bias || (integer && !p->scales)) return bt_out_of_memory();
    for (size_t c = 0; BT_PRECOMPUTING && !integer && c < p->columns; c++)
        bias[c] += 0.0f; /* as the first term of a sum */
    for (size_t c = 0; fresh && c < p->columns; c += gemm->channels)
        pack_panel(&w, source, p, c, packed + c * p->column_bytes);
    uint32_t *starts = start_bytes ? (uint32_t *)(packed + p->columns * p->column_bytes) : NULL;
    if (fresh && starts) find_starts(&w, source, p, starts);
    p->weights = packed;
    p->starts = starts;
    return BT_OK;
}

void bt_recur_product(const bt_kernels *kernels, const recur_product *p, const float *x, size_t rows,
                      float *out, size_t pitch, bool backwards, char *scratch) {
    int16_t *words = (int16_t *)(scratch + 2 * rows * BT_MAX_CHANNELS * sizeof(float));
    size_t parts = p->starts ? 2 : 1;
    float steps[RECUR_ROWS];
    for (size_t r = 0; p->scales && r < rows; r++) {
        int16_t *row = words + r * p->pitch, *whole = p->starts ? words + rows * p->pitch : row;
        bt_kernel(kernels, to_words)(&(bt_rows){.x = x + r * p->pitch, .count = 1, .width = p->terms},
                                     p->levels, whole, 0, &steps[r]);
        if (p->starts)
            bt_kernel(kernels, split_words)(whole, p->pitch, p->gemm->input == BT_INT8 ? 0x80 : 0,
                                            (uint8_t *)row);
    }

    bt_gemm_args product = {.a = {.data = p->scales ? (const char *)words : (const char *)x,
                                  .rows = p->rows,
                                  .runs = bt_zeros,
                                  .row_count = parts * rows,
                                  .run_count = 1,
                                  .run_bytes = p->run_bytes}};
    size_t panel = BT_SIZED(p->gemm->spans ? BT_MAX_CHANNELS : p->gemm->channels, p->gemm->channels),
           last = backwards ? (p->columns - 1) / panel * panel : 0;
    for (size_t done = 0; done < p->columns; done += panel) {
        size_t c = backwards ? last - done : done;
        product.width = bt_min(panel, p->columns - c);
        product.weights = p->weights + c * p->column_bytes;
        product.start = p->starts ? p->starts + c : p->scales ? (const void *)bt_zeros : p->bias + c;
        bool direct = !p->scales && (rows == 1 || product.width == pitch);
        product.sums = direct ? (void *)(out + c) : scratch;
        p->gemm->run(&product);
        for (size_t r = 0; !direct && r < rows; r++) {
            const uint32_t *sums = (const uint32_t *)scratch + parts * r * product.width;
            if (p->scales)
                bt_kernel(kernels, from_words)(sums, parts == 2, product.width, steps[r], p->scales + c,
                                               p->bias + c, out + r * pitch + c);
            else
                memcpy(out + r * pitch + c, sums, product.width * sizeof *sums);
        }
    }
}
