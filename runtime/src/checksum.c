/* CRC-32 as in zlib. Its polynomial divides x^300 + x^155 + x^117 + x^89 + 1, also with x^128 in place of x.
 * So XORs, which become vectors, can first reduce a message to 300 units of 16 bytes with the same CRC. */
#include "model.h"

enum { UNIT = 16, SPAN = 300 * UNIT, CHUNK = 8192 };

/* What the bytes that were folded before `at` add to it. */
static uint8_t carried(const uint8_t *at) {
    return at[155 * UNIT - SPAN] ^ at[117 * UNIT - SPAN] ^ at[89 * UNIT - SPAN] ^ at[-SPAN];
}

uint32_t bt_crc32(const uint8_t *bytes, size_t size) {
    uint8_t window[SPAN + CHUNK] = {0xFF, 0xFF, 0xFF, 0xFF}; /* which inverts the first four bytes */
    uint8_t *next = window + SPAN;
    while (size > SPAN) {
        size_t count = bt_min(size - SPAN, CHUNK);
        for (size_t i = 0; i < count; i++) next[i] = bytes[i] ^ carried(next + i);
        memmove(window, window + count, SPAN);
        bytes += count;
        size -= count;
    }
    memset(next, 0, SPAN);
    uint32_t crc = 0;
    for (size_t i = 0; i < size; i++) {
        crc ^= (uint32_t)(bytes[i] ^ carried(next + i));
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
    }
    return ~crc;
}
