/* --dump: tensors as an .npz file, which is a zip of .npy files and so keeps names, shapes and order. */
#include <stdlib.h>
#include <string.h>

#include "tool.h"

typedef struct {
    char *name;
    uint32_t crc;
    uint64_t bytes, offset;
} member;

static uint32_t crc32(uint32_t crc, const void *data, size_t bytes) {
    static uint32_t table[256];
    for (uint32_t n = 0; !table[255]; n++) {
        uint32_t entry = n;
        for (int bit = 0; bit < 8; bit++) entry = entry >> 1 ^ (entry & 1 ? 0xedb88320 : 0);
        table[n] = entry;
    }
    crc = ~crc;
    for (size_t i = 0; i < bytes; i++) crc = table[(crc ^ ((const uint8_t *)data)[i]) & 255] ^ crc >> 8;
    return ~crc;
}

static void put(FILE *file, uint64_t value, int bytes) {
    for (int i = 0; i < bytes; i++) fputc((int)(value >> 8 * i & 255), file);
}

/* The fields that a member's header and its directory entry share. */
static void put_common(FILE *file, const member *m) {
    put(file, 20, 2);       /* version needed */
    put(file, 0x800, 2);    /* names are UTF-8 */
    put(file, 0, 2);        /* stored, not compressed */
    put(file, 33 << 16, 4); /* 1980-01-01 */
    put(file, m->crc, 4);
    put(file, m->bytes, 4);
    put(file, m->bytes, 4);
    put(file, strlen(m->name), 2);
    put(file, 0, 2); /* no extra field */
}

enum { NPY_HEADER = 256 };

static void npy_header(char header[NPY_HEADER], const bt_tensor_info *info, bt_dtype dtype) {
    memcpy(header, "\x93NUMPY\x01\x00\xf6\x00", 10); /* 0xf6 bytes follow */
    int n = 10 + sprintf(header + 10, "{'descr':'%s','fortran_order':False,'shape':(", dtype_descr(dtype));
    for (size_t axis = 0; axis < info->rank; axis++) n += sprintf(header + n, "%zu,", info->shape[axis]);
    n += sprintf(header + n, ")}");
    memset(header + n, ' ', (size_t)(NPY_HEADER - n));
    header[NPY_HEADER - 1] = '\n';
}

static bt_buffer dequantized(const bt_tensor_info *info, const void *stored) {
    size_t count = element_count(info);
    float *values = resize(NULL, count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)element(stored, info->stored_dtype, i);
        if (info->scale) values[i] = (values[i] - (float)info->zero_point) * info->scale;
    }
    return (bt_buffer){.data = values, .bytes = count * sizeof *values};
}

static member put_member(FILE *file, uint64_t offset, const bt_tensor_info *info, bt_buffer data, bool raw) {
    bool convert = !raw && (info->scale || info->stored_dtype == BT_BFLOAT16);
    if (convert) data = dequantized(info, data.data);
    char header[NPY_HEADER];
    npy_header(header, info, convert ? BT_FLOAT32 : info->stored_dtype);
    uint32_t crc = crc32(crc32(0, header, sizeof header), data.data, data.bytes);
    member m = {.name = text("%s.npy", info->name),
                .crc = crc,
                .bytes = sizeof header + (uint64_t)data.bytes,
                .offset = offset};
    put(file, 0x04034b50, 4);
    put_common(file, &m);
    fputs(m.name, file);
    fwrite(header, 1, sizeof header, file);
    fwrite(data.data, 1, data.bytes, file);
    if (convert) free(data.data);
    return m;
}

void write_npz(FILE *file, const tensors *stored, bool raw) {
    member *members = resize(NULL, stored->count, sizeof *members);
    uint64_t offset = 0;
    uint64_t directory = 0;
    for (size_t i = 0; i < stored->count; i++) {
        members[i] = put_member(file, offset, &stored->info[i], stored->buffers[i], raw);
        offset += 30 + strlen(members[i].name) + members[i].bytes;
        if (offset > UINT32_MAX || i >= UINT16_MAX || strlen(members[i].name) > UINT16_MAX)
            fail("--dump holds at most 4 GiB in 65,535 tensors. Use `bittrue run --via` instead.");
    }
    for (size_t i = 0; i < stored->count; i++) {
        put(file, 0x02014b50, 4);
        put(file, 20, 2); /* version made by */
        put_common(file, &members[i]);
        put(file, 0, 2); /* no comment */
        put(file, 0, 8); /* disk and attributes */
        put(file, members[i].offset, 4);
        fputs(members[i].name, file);
        directory += 46 + strlen(members[i].name);
        free(members[i].name);
    }
    put(file, 0x06054b50, 4);
    put(file, 0, 4); /* disks */
    put(file, stored->count, 2);
    put(file, stored->count, 2);
    put(file, directory, 4);
    put(file, offset, 4);
    put(file, 0, 2); /* no comment */
    free(members);
}
