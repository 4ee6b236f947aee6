/* Finishing a tile of sums while it is in registers: `rows` pixels of 16 or 8 channels, in 4 or 2 `vectors`.
 * Each stage goes over the whole tile, so that no instruction waits for the one before it. */
#ifndef BT_NEON_FINISH_H
#define BT_NEON_FINISH_H

#include "vector.h"

enum { MAX_ROWS = 6, MAX_SUMS = 4 * MAX_ROWS };

/* Conversions run at a quarter of the speed of additions on big cores. Near this float, though, floats are
 * the whole numbers and their bits count along with them, so an addition converts in either direction. */
BT_INLINE int32x4_t pivot(void) { return vdupq_n_s32(BT_PIVOT); }
BT_INLINE float32x4_t from_pivot(int32x4_t x) { return vsubq_f32(AS_FLOATS(x), AS_FLOATS(pivot())); }

/* tbx reads 64 entries, and leaves a lane as it was if its index is past them. */
BT_INLINE void look_up(size_t count, uint8x16_t *bytes, const uint8_t *table) {
    uint8x16_t index[MAX_ROWS];
    EACH (part, 4) {
        uint8x16x4_t entries = vld1q_u8_x4(table + 64 * part);
        EACH (i, count) index[i] = part ? vsubq_u8(index[i], vdupq_n_u8(64)) : bytes[i];
        EACH (i, count) {
            bytes[i] = part ? vqtbx4q_u8(bytes[i], entries, index[i]) : vqtbl4q_u8(entries, index[i]);
            PIN(bytes[i]);
        }
    }
}

BT_INLINE void scale_sums(size_t rows, size_t vectors, int32x4_t *x, const float *multiplier) {
    int32x4_t by[4];
    EACH (v, vectors) by[v] = get(multiplier + 4 * v);
    EACH (i, rows * vectors) {
        x[i] = AS_BITS(vmulq_f32(AS_FLOATS(x[i]), AS_FLOATS(by[i % vectors])));
        PIN(x[i]);
    }
}

BT_INLINE void add_residual(size_t rows, size_t vectors, int32x4_t *x, const bt_finish *f,
                            const char *residual) {
    uint8x8_t zero_point = vdup_n_u8((uint8_t)f->residual_zero_point);
    EACH (r, rows) {
        int32x4_t terms[4];
        EACH (half, vectors / 2) {
            int16x8_t steps = vreinterpretq_s16_u16(vsubl_u8(get_half(residual + 8 * half), zero_point));
            terms[2 * half] = vaddw_s16(pivot(), vget_low_s16(steps));
            terms[2 * half + 1] = vaddw_high_s16(pivot(), steps);
        }
        EACH (v, vectors) {
            float32x4_t term = vmulq_n_f32(from_pivot(terms[v]), f->residual_scale);
            x[r * vectors + v] = AS_BITS(vaddq_f32(AS_FLOATS(x[r * vectors + v]), term));
        }
        residual += f->residual_pitch;
    }
}

/* Floats to the nearest int16, saturated. */
BT_INLINE void round_values(size_t count, int32x4_t *x, bool small, int16x8_t *words) {
    if (small) {
        EACH (i, count) {
            x[i] = AS_BITS(vaddq_f32(AS_FLOATS(x[i]), AS_FLOATS(pivot())));
            PIN(x[i]);
        }
        EACH (i, count / 2) {
            words[i] = vuzp1q_s16(vreinterpretq_s16_s32(x[2 * i]), vreinterpretq_s16_s32(x[2 * i + 1]));
            PIN(words[i]);
        }
        return;
    }
    EACH (i, count) {
        x[i] = vcvtnq_s32_f32(AS_FLOATS(x[i]));
        PIN(x[i]);
    }
    EACH (i, count / 2) words[i] = vqmovn_high_s32(vqmovn_s32(x[2 * i]), x[2 * i + 1]);
}

BT_INLINE void finish_bytes(size_t rows, size_t vectors, int32x4_t *x, const bt_finish *f, size_t pixel,
                            size_t channel) {
    size_t count = rows * vectors;
    if (f->pivoted) {
        EACH (i, count) {
            x[i] = AS_BITS(from_pivot(x[i]));
            PIN(x[i]);
        }
        scale_sums(rows, vectors, x, f->multiplier + channel);
    } else {
        EACH (i, count) {
            x[i] = AS_BITS(vcvtq_f32_s32(x[i]));
            PIN(x[i]);
        }
        scale_sums(rows, vectors, x, f->multiplier + channel);
    }
    if (f->residual) add_residual(rows, vectors, x, f, f->residual + pixel * f->residual_pitch + channel);

    int16x8_t words[MAX_SUMS / 2];
    round_values(count, x, f->small, words);
    if (f->zero_point) {
        EACH (i, count / 2) words[i] = vqaddq_s16(words[i], vdupq_n_s16((int16_t)f->zero_point));
    }

    uint8x16_t bytes[MAX_ROWS];
    EACH (r, rows) {
        uint8x8_t low = vqmovun_s16(words[r * vectors / 2]);
        bytes[r] = vectors == 4 ? vqmovun_high_s16(low, words[2 * r + 1]) : vcombine_u8(low, vdup_n_u8(0));
    }
    if (f->low_byte > 0 || f->high_byte < 255) {
        EACH (r, rows)
            bytes[r] = vminq_u8(vmaxq_u8(bytes[r], vdupq_n_u8(f->low_byte)), vdupq_n_u8(f->high_byte));
    }
    if (f->table) look_up(rows, bytes, f->table);
    size_t pitch = f->pitch;
    uint8_t *out = (uint8_t *)f->out + pixel * pitch + channel;
    EACH (r, rows) {
        if (vectors == 4) vst1q_u8(out + r * pitch, bytes[r]);
        if (vectors == 2) vst1_u8(out + r * pitch, vget_low_u8(bytes[r]));
    }
}

/* Not fmax and fmin, which tell -0 from +0. */
BT_INLINE float32x4_t clamp_floats(float32x4_t x, float32x4_t low, float32x4_t high) {
    x = vbslq_f32(vcltq_f32(x, low), low, x);
    return vbslq_f32(vcltq_f32(high, x), high, x);
}

BT_INLINE float32x4_t canonical_floats(float32x4_t x) {
    return vbslq_f32(vceqq_f32(x, x), x, AS_FLOATS(vdupq_n_s32(0x7FC00000)));
}

BT_INLINE void finish_floats(size_t rows, size_t vectors, int32x4_t *x, const bt_finish *f, size_t pixel,
                             size_t channel) {
    scale_sums(rows, vectors, x, f->multiplier + channel);
    EACH (v, vectors) {
        float32x4_t offset = AS_FLOATS(get(f->offset + channel + 4 * v));
        EACH (r, rows) x[r * vectors + v] = AS_BITS(vaddq_f32(AS_FLOATS(x[r * vectors + v]), offset));
    }
    if (f->residual) {
        EACH (r, rows) {
            const float *residual = (const float *)(f->residual + (pixel + r) * f->residual_pitch) + channel;
            float32x4_t terms[4];
            EACH (v, vectors) terms[v] = AS_FLOATS(get(residual + 4 * v));
            EACH (v, vectors) terms[v] = vmulq_n_f32(terms[v], f->residual_scale);
            EACH (v, vectors)
                x[r * vectors + v] = AS_BITS(vaddq_f32(AS_FLOATS(x[r * vectors + v]), terms[v]));
        }
    }
    float32x4_t low = vdupq_n_f32(f->low), high = vdupq_n_f32(f->high);
    size_t pitch = f->pitch;
    char *out = f->out + pixel * pitch + channel * sizeof(float);
    EACH (i, rows * vectors) {
        float32x4_t value = canonical_floats(clamp_floats(AS_FLOATS(x[i]), low, high));
        vst1q_f32((float *)(out + i / vectors * pitch) + 4 * (i % vectors), value);
    }
}

/* Ends a tile: in the outputs if there is a finish, and otherwise as sums that are `width` apart. */
BT_INLINE void end_tile(bool integer, size_t rows, size_t vectors, int32x4_t *x, const bt_finish *f,
                        int32_t *sums, size_t width, size_t pixel, size_t channel) {
    if (!f) {
        EACH (i, rows * vectors)
            vst1q_s32(sums + (pixel + i / vectors) * width + channel + 4 * (i % vectors), x[i]);
    } else if (integer) {
        finish_bytes(rows, vectors, x, f, pixel, channel);
    } else {
        finish_floats(rows, vectors, x, f, pixel, channel);
    }
}

#endif
