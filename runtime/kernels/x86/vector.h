/* The part of a vector's vocabulary that is the same at every width.
 *
 * Include first: intrinsics.h.
 * Define first:  the type `vec`, and VECTOR_BYTES. */
enum { LANES = VECTOR_BYTES / 4 };

typedef uint16_t words __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t doublewords __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t integers __attribute__((vector_size(VECTOR_BYTES)));
typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef long long unaligned __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

#define IS_CONSTANT(x, value) (__builtin_constant_p(x) && (x) == (value))

BT_INLINE vec get(const void *p) { return (vec) * (const unaligned *)p; }
BT_INLINE void put(void *p, vec x) { *(unaligned *)p = (unaligned)x; }
BT_INLINE floats to_floats(vec x) { return __builtin_convertvector((integers)x, floats); }
BT_INLINE floats splat(float x) { return x - (floats){0}; }

/* Four bytes of memory in every lane. As a float, so that it is one load. */
BT_INLINE vec broadcast(const void *p) {
    float bits;
    memcpy(&bits, p, sizeof bits);
#if VECTOR_BYTES == 64
    return (vec)_mm512_set1_ps(bits);
#else
    return (vec)_mm256_set1_ps(bits);
#endif
}

/* For the end of a loop. Otherwise GCC carries a second copy of each sum through it, as floats. */
BT_INLINE void pin_all(vec *sums, size_t count) { UNROLLED for (size_t i = 0; i < count; i++) PIN(sums[i]); }

BT_INLINE floats unless_nan(floats x, int32_t bits) {
    integers nan = x != x;
    return (floats)((nan & bits) | (~nan & (integers)x));
}
