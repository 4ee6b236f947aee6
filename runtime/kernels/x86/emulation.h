/* For tests only: SIMDe, and the few intrinsics that Debian's version of it lacks. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

/* Every mask that the kernels load or store with is a run of low bits. */
#define MASKED_LOAD(name, type)                                                                              \
    static inline type emulated##name(uint64_t mask, const void *p) {                                        \
        type x = {0};                                                                                        \
        memcpy(&x, p, (size_t)__builtin_popcountll(mask));                                                   \
        return x;                                                                                            \
    }
#define MASKED_STORE(name, type)                                                                             \
    static inline void emulated##name(void *p, uint64_t mask, type x) {                                      \
        memcpy(p, &x, (size_t)__builtin_popcountll(mask));                                                   \
    }

MASKED_LOAD(_load128, __m128i)
MASKED_LOAD(_load256, __m256i)
MASKED_LOAD(_load512, __m512i)
MASKED_STORE(_store128, __m128i)
MASKED_STORE(_store256, __m256i)
MASKED_STORE(_store512, __m512i)

static inline __m512i emulated_join(__m256i low, __m256i high) {
    return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

static inline __m512i emulated_round(__m512 x) {
    __m256 halves[2];
    memcpy(halves, &x, sizeof x);
    return emulated_join(_mm256_cvtps_epi32(halves[0]), _mm256_cvtps_epi32(halves[1]));
}

static inline __m512i emulated_widen32(__m128i x) {
    return emulated_join(_mm256_cvtepu8_epi32(x), _mm256_cvtepu8_epi32(_mm_srli_si128(x, 8)));
}

static inline __m512i emulated_widen16(__m256i x) {
    return emulated_join(_mm256_cvtepu8_epi16(_mm256_castsi256_si128(x)),
                         _mm256_cvtepu8_epi16(_mm256_extracti128_si256(x, 1)));
}

static inline __m512i emulated_widen_words(__m256i x) {
    return emulated_join(_mm256_cvtepi16_epi32(_mm256_castsi256_si128(x)),
                         _mm256_cvtepi16_epi32(_mm256_extracti128_si256(x, 1)));
}

#undef _mm_maskz_loadu_epi8
#undef _mm256_maskz_loadu_epi8
#undef _mm512_maskz_loadu_epi8
#undef _mm_mask_storeu_epi8
#undef _mm256_mask_storeu_epi8
#undef _mm512_mask_storeu_epi8
#undef _mm512_cvtps_epi32
#undef _mm512_cvtepu8_epi32
#undef _mm512_cvtepu8_epi16
#define _mm_maskz_loadu_epi8 emulated_load128
#define _mm256_maskz_loadu_epi8 emulated_load256
#define _mm512_maskz_loadu_epi8 emulated_load512
#define _mm_mask_storeu_epi8 emulated_store128
#define _mm256_mask_storeu_epi8 emulated_store256
#define _mm512_mask_storeu_epi8 emulated_store512
#define _mm512_cvtps_epi32 emulated_round
#define _mm512_cvtepu8_epi32 emulated_widen32
#define _mm512_cvtepu8_epi16 emulated_widen16
#undef _mm512_cvtepi16_epi32
#define _mm512_cvtepi16_epi32 emulated_widen_words
