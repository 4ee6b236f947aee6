/* Changes to an artifact that byte flips rarely make. Its records are 32-bit words, and a size often has to
 * change in several of them at once for the file to stay acceptable. */
#include "../tests/test.h"

void mutate(uint8_t *artifact, size_t size) {
    static const uint32_t edges[] = {0,         1,         2,        3,          8,
                                     16,        255,       1 << 14,  65536,      1 << 28,
                                     1 << 30,   INT32_MAX, 1u << 31, UINT32_MAX, 0x7f800000 /* infinity */,
                                     0x7fc00000 /* NaN */};
    size_t words = size / 4;
    if (words < 8) return;
    size_t at;
    uint32_t old, new;
    do { /* mostly leave weights and unused fields alone */
        at = 3 + random_bits() % (words - 3);
        memcpy(&old, artifact + 4 * at, 4);
    } while ((old == 0 || old + 1 > 1 << 16) && random_in(0, 7));
    switch (random_in(0, 3)) {
    case 0: new = edges[random_bits() % COUNT(edges)]; break;
    case 1: new = old + (uint32_t)random_in(-2, 2); break;
    case 2: new = random_in(0, 1) ? old * 2 : -old; break;
    default: new = (uint32_t)random_in(0, 20);
    }
    size_t reach = random_in(0, 1) ? 0 : (size_t)1 << random_in(4, 12);
    for (size_t i = at > reach + 3 ? at - reach : 3; i <= at + reach && i < words; i++)
        if (!memcmp(artifact + 4 * i, &old, 4)) memcpy(artifact + 4 * i, &new, 4);
}

#ifdef BT_LIBFUZZER
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    random_seed(seed);
    if (!random_in(0, 3)) return LLVMFuzzerMutate(data, size, max_size);
    mutate(data, size);
    return size;
}
#endif
