/* The transforms of portable/winograd.h, which compilers leave in narrow vectors.
 *
 * Include first: vector256.h or vector512.h. */

BT_INLINE void input_line(const words d[6], words out[6]) {
    words a = d[4] - 4 * d[2], b = d[3] - 4 * d[1], even = d[4] - d[2], odd = 2 * (d[3] - d[1]);
    out[0] = 4 * (d[0] - d[2]) + even;
    out[1] = a + b;
    out[2] = a - b;
    out[3] = even + odd;
    out[4] = even - odd;
    out[5] = d[5] - d[3] - 2 * odd;
}

/* Down the columns first. With 32 registers, most of that half stays in them. */
BT_INLINE void transform_input(const uint8_t *const pixels[36], size_t first, size_t count, int16_t *out,
                               size_t stride) {
    words half[6][6], line[6], result[6];
    UNROLLED for (size_t x = 0; x < 6; x++) {
        UNROLLED for (size_t y = 0; y < 6; y++) line[y] =
            (words)bytes_to_int16(pixels[6 * y + x] + first, count);
        input_line(line, half[x]);
    }
    out += first;
    UNROLLED for (size_t y = 0; y < 6; y++) {
        UNROLLED for (size_t x = 0; x < 6; x++) line[x] = half[x][y];
        input_line(line, result);
        UNROLLED for (size_t x = 0; x < 6; x++, out += stride) {
            put_some(out, (vec)result[x], 2 * count);
            __asm__("" : "+r"(out)); /* or all 36 addresses are worked out first, and spilled */
        }
    }
}

static void winograd_input(const uint8_t *const pixels[36], size_t channels, int16_t *out, size_t stride) {
    if (2 * LANES > BT_WINOGRAD_INPUTS && channels < 2 * LANES)
        transform_input(pixels, 0, channels, out, stride);
    else
        for (size_t next = 0; next < channels; next += 2 * LANES)
            transform_input(pixels, bt_min(next, channels - 2 * LANES), 2 * LANES, out, stride);
}

BT_INLINE void output_line(const doublewords m[6], doublewords out[4]) {
    doublewords sum1 = m[1] + m[2], difference1 = m[1] - m[2];
    doublewords sum2 = m[3] + m[4], difference2 = 2 * (m[3] - m[4]);
    out[0] = m[0] + sum1 + sum2;
    out[1] = difference1 + difference2;
    out[2] = sum1 + 4 * sum2;
    out[3] = difference1 + 4 * (difference2 + m[5]);
}

static void winograd_output(const int32_t *products, size_t stride, size_t width, const int32_t *start,
                            int32_t *sums, size_t line) {
    doublewords inverse_of_9 = (doublewords){0} + 0x38E38E39;
    PIN(inverse_of_9);
    for (size_t c = 0; c < width; c += LANES) {
        doublewords half[6][4], m[6], result[4], bias = (doublewords)get(start + c);
        const int32_t *in = products + c;
        UNROLLED for (size_t y = 0; y < 6; y++) {
            UNROLLED for (size_t x = 0; x < 6; x++, in += stride) {
                m[x] = (doublewords)get(in);
                __asm__("" : "+r"(in));
            }
            output_line(m, half[y]);
        }
        UNROLLED for (size_t x = 0; x < 4; x++) {
            UNROLLED for (size_t y = 0; y < 6; y++) m[y] = half[y][x];
            output_line(m, result);
            UNROLLED for (size_t y = 0; y < 4; y++) {
                integers sum = (integers)(result[y] * inverse_of_9) >> 6;
                put(sums + y * line + x * width + c, (vec)((doublewords)sum + bias));
            }
        }
    }
}
