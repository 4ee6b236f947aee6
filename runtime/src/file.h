/* The records of a .btm file, which docs/spec/format.md describes. */
#ifndef BT_FILE_H
#define BT_FILE_H

#include "model.h"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "bittrue needs a little-endian CPU"
#endif

#define BT_NONE UINT32_MAX

typedef struct {
    uint32_t where, count;
} bt_table;

typedef struct {
    char magic[8];
    uint32_t version, checksum, size;
    bt_table models;
} bt_header_record;

typedef struct {
    uint32_t name, version, recipe, id, arena_bytes;
    bt_table tensors, views, ops, inputs, outputs;
} bt_model_record;

typedef struct {
    uint32_t name, dtype, space, where;
    float scale;
    int32_t zero_point;
    uint32_t rank, shape[BT_MAX_RANK], perm[BT_MAX_RANK];
} bt_tensor_record;

typedef struct {
    uint32_t tensor, offset;
    float scale;
    int32_t zero_point;
    uint32_t rank, shape[BT_MAX_RANK];
    int32_t strides[BT_MAX_RANK];
} bt_view_record;

typedef struct {
    uint32_t kind, name, first_view, view_count, parameters[12];
} bt_op_record;

typedef struct {
    uint32_t tensor, conversion;
} bt_port_record;

typedef struct {
    uint32_t name, padded;
} bt_dim_record;

typedef struct {
    const uint8_t *bytes;
    size_t size;
    uint32_t version;
} bt_file;

/* Checks the header and the checksum, and finds a model's plans, whose tables all lie inside the file. */
bt_status bt_open_model(bt_file *file, const char *name, bt_table *plans);

static inline bool bt_inside_file(bt_file file, bt_table table, size_t record) {
    return table.where + (uint64_t)table.count * record <= file.size;
}

/* NULL unless a whole string starts there. */
const char *bt_file_text(bt_file file, uint32_t where);

#define BT_READ_RECORD(record, file, table, index)                                                           \
    memcpy(&(record), (file).bytes + (table).where + (index) * sizeof(record), sizeof(record))

#endif
