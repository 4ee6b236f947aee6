/* The products in plain C, for any other CPU. */
#include "micro.h"

#define MICRO_NAME "micro"

static void multiply_pass(const micro_pass *p) {
    for (size_t r = 0; r < p->row_count; r++)
        for (size_t c = 0; c < p->width; c++) {
            const int8_t *x = (const int8_t *)p->data + p->rows[r];
            uint32_t sum = p->start[r * p->start_pitch + c];
            for (size_t step = 0; step < p->steps; step++, x += MICRO_STEP) {
                const int8_t *w = p->weights + (step * p->width + c) * MICRO_STEP;
                UNROLLED for (size_t k = 0; k < MICRO_STEP; k++) sum += (uint32_t)(x[k] * w[k]);
            }
            p->sums[r * p->width + c] = sum;
        }
}

static void depthwise_u8(const bt_depthwise_args *d) {
    uint32_t *out = d->sums;
    for (size_t x = 0; x < d->pixels; x++)
        for (size_t c = 0; c < d->channels; c += MICRO_LANES, out += MICRO_LANES) {
            const int8_t *w = (const int8_t *)d->weights + c;
            uint32_t sums[MICRO_LANES];
            memcpy(sums, (const uint32_t *)d->start + c, sizeof sums);
            for (size_t q = 0; q < d->plane_count; q++)
                for (size_t j = 0; j < d->columns; j++, w += d->weights_pitch) {
                    const uint8_t *in =
                        (const uint8_t *)d->planes[q] + (x * d->stride + j * d->dilation) * d->channels + c;
                    UNROLLED for (size_t k = 0; k < MICRO_LANES; k++) sums[k] += (uint32_t)(in[k] * w[k]);
                }
            memcpy(out, sums, sizeof sums);
        }
}
