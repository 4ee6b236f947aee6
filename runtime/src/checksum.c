/* CRC-32 as in zlib, sixteen bytes at a time. */
#include "model.h"

uint32_t bt_crc32(const uint8_t *bytes, size_t size) {
    uint32_t table[16][256];
    for (uint32_t i = 0; i < 256; i++) {
        uint32_t crc = i;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
        table[0][i] = crc;
    }
    for (size_t t = 1; t < 16; t++)
        for (size_t i = 0; i < 256; i++)
            table[t][i] = table[t - 1][i] >> 8 ^ table[0][table[t - 1][i] & 0xFF];

    uint32_t crc = 0xFFFFFFFF;
    for (; size >= 16; size -= 16, bytes += 16) {
        uint32_t first;
        uint32_t rest = 0;
        memcpy(&first, bytes, sizeof first);
        for (size_t i = 4; i < 16; i++) rest ^= table[15 - i][bytes[i]];
        first ^= crc;
        crc = rest ^ ((table[15][first & 0xFF] ^ table[14][first >> 8 & 0xFF]) ^
                      (table[13][first >> 16 & 0xFF] ^ table[12][first >> 24]));
    }
    for (; size; size--) crc = crc >> 8 ^ table[0][(crc ^ *bytes++) & 0xFF];
    return ~crc;
}
