/* Moving bytes and rounding sums, on a CPU without vectors. */
#include "micro.h"

#define MICRO_RESCALE rescale
#define MICRO_STORE store

static void flip_bytes(const uint8_t *x, uint8_t bits, uint8_t *out, size_t n) {
    uint32_t word, mask = bits * 0x01010101u;
    for (const uint8_t *end = x + n / 4 * 4; x != end; x += 4, out += 4) {
        memcpy(&word, x, sizeof word);
        word ^= mask;
        memcpy(out, &word, sizeof word);
    }
    for (size_t i = 0; i < n % 4; i++) out[i] = x[i] ^ bits;
}

#if defined(__GNUC__) && defined(__ARM_FEATURE_SAT) && defined(__ARM_FP) && defined(__arm__)
BT_INLINE uint8_t nearest_byte(float value, int32_t zero_point) {
    uint32_t byte;
    __asm__("vcvtr.s32.f32 %0, %0" : "+t"(value));
    __asm__("usat %0, #8, %1" : "=r"(byte) : "r"(bits_of(value) + (uint32_t)zero_point));
    return (uint8_t)byte;
}
#else
BT_INLINE uint8_t nearest_byte(float value, int32_t zero_point) {
    return (uint8_t)(nearest(clamp(value, (float)-zero_point, (float)(255 - zero_point))) + zero_point);
}
#endif

BT_INLINE void round_pixel(bool residual, const bt_epilogue *f, const int32_t *sums, size_t x, uint8_t *out) {
    const float *multiplier = f->multiplier;
    const uint8_t *other = residual ? (const uint8_t *)f->residual + x * f->residual_pitch : NULL;
    int32_t zero_point = f->zero_point, other_zero_point = f->residual_zero_point;
    float scale = f->residual_scale;
    const uint8_t *end = out + f->channels;
    do {
        float value = (float)*sums++ * *multiplier++;
        if (residual) value += (float)(*other++ - other_zero_point) * scale;
        *out++ = nearest_byte(value, zero_point);
    } while (out != end);
}

/* Most clamps are the byte's own range, so any other takes a second pass. */
static void round_pixels(const bt_epilogue *f, const int32_t *sums, size_t width, size_t pixels) {
    uint8_t low = f->low_byte, high = f->high_byte;
    for (size_t x = 0; x < pixels; x++, sums += width) {
        uint8_t *out = (uint8_t *)f->out + x * f->pitch;
        if (f->residual)
            round_pixel(true, f, sums, x, out);
        else
            round_pixel(false, f, sums, x, out);
        if (low == 0 && high == 255) continue;
        for (size_t c = 0; c < f->channels; c++) out[c] = out[c] < low ? low : out[c] > high ? high : out[c];
    }
}
