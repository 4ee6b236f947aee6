/* The NEON kernels that read or write 8-bit tensors. */
#include "kernels.h"

#include <arm_neon.h>
#include <string.h>

/* The first `count` of 16 bytes. */
BT_INLINE uint8x16_t get_bytes(const uint8_t *p, size_t count) {
    if (count == 16) return vld1q_u8(p);
    if (count == 8) return vcombine_u8(vld1_u8(p), vdup_n_u8(0));
    uint8_t bytes[16] = {0};
    return vld1q_u8(memcpy(bytes, p, count));
}

BT_INLINE void put_bytes(uint8_t *p, uint8x16_t x, size_t count) {
    if (count == 16)
        vst1q_u8(p, x);
    else if (count == 8)
        vst1_u8(p, vget_low_u8(x));
    else
        memcpy(p, &x, count);
}

static void pair_u8(const bt_pair_args *args) {
    bt_pair_args p = *args;
    uint16_t *out = (uint16_t *)p.pairs;
    for (size_t r = 0; r < p.rows; r++)
        for (size_t j = 0; j < p.cells; j++, out += 2 * BT_STRIP) {
            uint8x16_t sides[2];
            for (size_t side = 0; side < 2; side++) {
                size_t y = (size_t)p.top + r, x = (size_t)p.left + j * p.step + side * p.gap;
                sides[side] =
                    y < p.height && x < p.width
                        ? get_bytes((const uint8_t *)p.image + (y * p.width + x) * p.pitch, p.channels)
                        : vdupq_n_u8((uint8_t)p.padding);
            }
            uint8x16_t low = vzip1q_u8(sides[0], sides[1]), high = vzip2q_u8(sides[0], sides[1]);
            vst1q_u16(out, vmovl_u8(vget_low_u8(low)));
            vst1q_u16(out + 8, vmovl_high_u8(low));
            vst1q_u16(out + 16, vmovl_u8(vget_low_u8(high)));
            vst1q_u16(out + 24, vmovl_high_u8(high));
        }
}

/* tbx reads 64 entries, and leaves a lane as it was if its index is past them. */
BT_INLINE uint8x16_t look_up(const uint8_t *table, uint8x16_t x) {
    uint8x16_t found = x;
    for (size_t part = 0; part < 256; part += 64, x = vsubq_u8(x, vdupq_n_u8(64)))
        found = vqtbx4q_u8(found, vld1q_u8_x4(table + part), x);
    return found;
}

static void lookup(const uint8_t *x, const uint8_t table[256], uint8_t *out, size_t n) {
    size_t i = 0;
    for (; i + 16 <= n; i += 16) vst1q_u8(out + i, look_up(table, vld1q_u8(x + i)));
    for (; i < n; i++) out[i] = table[x[i]];
}

/* Eight channels, rounded, with the zero point added. */
BT_INLINE int16x8_t round_half(const bt_requantize_args *q, const int32_t *sums, const float *multiplier,
                               uint8x8_t residual) {
    float32x4_t low = vmulq_f32(vcvtq_f32_s32(vld1q_s32(sums)), vld1q_f32(multiplier));
    float32x4_t high = vmulq_f32(vcvtq_f32_s32(vld1q_s32(sums + 4)), vld1q_f32(multiplier + 4));
    if (q->residual.data) {
        int16x8_t steps =
            vreinterpretq_s16_u16(vsubl_u8(residual, vdup_n_u8((uint8_t)q->residual_zero_point)));
        low = vaddq_f32(low, vmulq_n_f32(vcvtq_f32_s32(vmovl_s16(vget_low_s16(steps))), q->residual_scale));
        high = vaddq_f32(high, vmulq_n_f32(vcvtq_f32_s32(vmovl_high_s16(steps)), q->residual_scale));
    }
    int16x8_t rounded = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(low)), vcvtnq_s32_f32(high));
    return vqaddq_s16(rounded, vdupq_n_s16((int16_t)q->zero_point));
}

static void requantize(const bt_requantize_args *args) {
    bt_requantize_args q = *args;
    float multiplier[BT_STRIP]; /* a copy that no store can alias stays in registers */
    memcpy(multiplier, q.multiplier, sizeof multiplier);
    for (size_t y = 0; y < q.rows; y++)
        for (size_t x = 0; x < q.width; x++) {
            const int32_t *sums = q.sums + (y * q.sums_line + x) * BT_STRIP;
            uint8x16_t bytes = vdupq_n_u8(0);
            if (q.residual.data)
                bytes = get_bytes(q.residual.data + y * q.residual.line + x * q.residual.pitch, q.channels);
            bytes = vqmovun_high_s16(vqmovun_s16(round_half(&q, sums, multiplier, vget_low_u8(bytes))),
                                     round_half(&q, sums + 8, multiplier + 8, vget_high_u8(bytes)));
            bytes = vminq_u8(vmaxq_u8(bytes, vdupq_n_u8(q.low)), vdupq_n_u8(q.high));
            if (q.table) bytes = look_up(q.table, bytes);
            put_bytes(q.out.data + y * q.out.line + x * q.out.pitch, bytes, q.channels);
        }
}
