/* Short names for what the AVX2 kernels all do. */
#ifndef BT_AVX2_VECTOR_H
#define BT_AVX2_VECTOR_H

#include "kernels.h"

#include <immintrin.h>
#include <string.h>

#define ROLLED _Pragma("GCC unroll 1")

/* Makes the compiler finish `x` in a register here. Otherwise it regroups long sums and spills them. */
#define SETTLE(x) __asm__("" : "+x"(x))

BT_INLINE __m256i get(const void *p) { return _mm256_loadu_si256(p); }
BT_INLINE void put(void *p, __m256i x) { _mm256_storeu_si256(p, x); }

BT_INLINE __m256i broadcast32(const void *p) {
    float bits;
    memcpy(&bits, p, sizeof bits);
    return _mm256_castps_si256(_mm256_set1_ps(bits));
}

/* In assembly, because the compiler copies each sum to a new register when given the intrinsic. */
BT_INLINE __m256i add_pairs(__m256i sum, __m256i x, __m256i weights) {
    __asm__ volatile("vpaddd %1, %0, %0" : "+x"(sum) : "x"(_mm256_madd_epi16(x, weights)));
    return sum;
}

BT_INLINE __m256i add_lanes(__m256i sum, __m256i x) {
    __asm__ volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(x));
    return sum;
}

/* In assembly, because the compiler loads the weights once and then spills a sum to make room. */
BT_INLINE __m256i multiply_by_memory(__m256i x, const char *weights) {
    __m256i lanes;
    __asm__("vpmaddubsw %2, %1, %0" : "=x"(lanes) : "x"(x), "m"(*(const char(*)[32])weights));
    return lanes;
}

BT_INLINE __m256i add_product(__m256i sum, __m256i x, __m256i weights) {
    return _mm256_castps_si256(
        _mm256_fmadd_ps(_mm256_castsi256_ps(x), _mm256_castsi256_ps(weights), _mm256_castsi256_ps(sum)));
}

/* The first `count` of 16 bytes. */
BT_INLINE __m128i get_bytes(const uint8_t *p, size_t count) {
    if (count == 16) return _mm_loadu_si128((const void *)p);
    if (count == 8) return _mm_loadl_epi64((const void *)p);
    __m128i x = _mm_setzero_si128();
    memcpy(&x, p, count);
    return x;
}

BT_INLINE void put_bytes(uint8_t *p, __m128i x, size_t count) { memcpy(p, &x, count); }

#endif
