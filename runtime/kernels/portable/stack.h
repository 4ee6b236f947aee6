/* Stacking rows into a depthwise kernel's planes, in loops that compilers vectorize. */
#include "scalar.h"

/* Elements of one row and the next, or of the first alone for floats. */
BT_INLINE void stack_elements(bt_dtype input, const void *first, const void *second, void *restrict out,
                              size_t n) {
    int16_t *pairs = out;
    for (size_t i = 0; i < n; i++)
        if (input == BT_FLOAT32) {
            ((float *)out)[i] = ((const float *)first)[i];
        } else if (input == BT_BFLOAT16) {
            ((float *)out)[i] = float_of((uint32_t)((const uint16_t *)first)[i] << 16);
        } else {
            pairs[2 * i] = input == BT_UINT8 ? ((const uint8_t *)first)[i] : ((const int16_t *)first)[i];
            pairs[2 * i + 1] =
                input == BT_UINT8 ? ((const uint8_t *)second)[i] : ((const int16_t *)second)[i];
        }
}

BT_INLINE void stack_as(bt_dtype input, bt_stack_args s) {
    size_t element = bt_bytes_of(input), most = BT_PADDING_BYTES / element;
    bool padded = !s.rows[0] || (!s.rows[1] && (input == BT_UINT8 || input == BT_INT16));
    for (size_t piece = 0; piece < s.pieces; piece++)
        for (size_t i = 0, count; i < s.length; i += count) {
            size_t at = (piece * s.pitch + i) * element;
            const char *first = s.rows[0] ? s.rows[0] + at : s.padding;
            const char *second = s.rows[1] ? s.rows[1] + at : s.padding;
            count = padded ? bt_min(most, s.length - i) : s.length;
            stack_elements(input, first, second, (uint32_t *)s.out + piece * s.length + i, count);
        }
}

static inline void stack_i16(const bt_stack_args *s) { stack_as(BT_INT16, *s); }
static inline void stack_f32(const bt_stack_args *s) { stack_as(BT_FLOAT32, *s); }
static inline void stack_bf16(const bt_stack_args *s) { stack_as(BT_BFLOAT16, *s); }
