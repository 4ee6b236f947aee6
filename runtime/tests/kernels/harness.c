#include "harness.h"

#include "guards.h"

#include <math.h>

static uint8_t *slots;
static size_t used;
static bool guard_after;
static enum { MIXED, LOWEST, HIGHEST, ENDS, WILD } mood;

void next_case(size_t number) {
    if (!slots) slots = reserve_slots();
    raise_guards(slots, number);
    random_seed(number);
    used = 0, guard_after = number % 2;
    mood = random_in(0, 1) ? MIXED : random_in(LOWEST, WILD);
}

static uint8_t *take(size_t bytes) {
    CHECK(used < SLOTS && bytes <= SLOT);
    return slots + used++ * (GUARD + SLOT) + GUARD + (guard_after ? SLOT - bytes : 0);
}

void *guarded(size_t bytes) {
    uint8_t *data = take(bytes);
    for (size_t i = 0; i < bytes; i++) data[i] = (uint8_t)random_bits();
    return data;
}

void *copy_of(const void *data, size_t bytes) { return memcpy(take(bytes), data, bytes); }

int32_t extreme_in(int32_t low, int32_t high) {
    if (mood == LOWEST || mood == HIGHEST) return mood == LOWEST ? low : high;
    if (mood == ENDS || !random_in(0, 7)) return random_in(0, 1) ? low : high;
    return random_in(low, high);
}

float extreme_float(void) {
    static const float special[] = {0,        1,  0x1p-149f, 0x1p-126f, 0x1p31f, 65520, 0x1.fffffep127f,
                                    INFINITY, NAN};
    float sign = random_in(0, 1) ? 1 : -1;
    uint32_t bits = random_bits();
    float any;
    memcpy(&any, &bits, sizeof any);
    if (mood == WILD) return random_in(0, 1) ? any : sign * special[size_in(0, COUNT(special) - 1)];
    if (mood == ENDS) return sign * (float)random_in(0, 600) / 2;
    return sign * ldexpf((float)(bits >> 8), mood == LOWEST ? -random_in(80, 100) : -random_in(18, 28));
}

uint8_t *random_bytes(size_t count) {
    uint8_t *x = take(count);
    for (size_t i = 0; i < count; i++) x[i] = (uint8_t)extreme_in(0, UINT8_MAX);
    return x;
}

int16_t *random_int16s(size_t count, int32_t low, int32_t high) {
    int16_t *x = (int16_t *)take(2 * count);
    for (size_t i = 0; i < count; i++) x[i] = (int16_t)extreme_in(low, high);
    return x;
}

int32_t *random_int32s(size_t count) {
    int32_t *x = (int32_t *)take(4 * count);
    for (size_t i = 0; i < count; i++) x[i] = extreme_in(INT32_MIN, INT32_MAX) >> random_in(0, 28);
    return x;
}

float *random_floats(size_t count) {
    float *x = (float *)take(4 * count);
    for (size_t i = 0; i < count; i++) x[i] = extreme_float();
    return x;
}

bool same_floats(const float *actual, const float *expected, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (memcmp(actual + i, expected + i, sizeof *actual) && !(isnan(actual[i]) && isnan(expected[i]))) {
            fprintf(stderr, "element %zu is %a, not %a\n", i, actual[i], expected[i]);
            return false;
        }
    return true;
}
