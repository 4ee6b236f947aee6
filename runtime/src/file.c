/* Checks an artifact as a whole, and finds a model in it. */
#include "file.h"

#include <stdio.h>

static const char magic[8] = "\x89"
                             "BTM\r\n\x1a\n";

static bool inside(bt_file file, bt_table table, size_t record) {
    return table.where + (uint64_t)table.count * record <= file.size;
}

const char *bt_file_text(bt_file file, uint32_t where) {
    return where < file.size && memchr(file.bytes + where, 0, file.size - where)
               ? (const char *)file.bytes + where
               : NULL;
}

static bt_status read_header(bt_file file, bt_header_record *header) {
    if (file.size < sizeof magic || memcmp(file.bytes, magic, sizeof magic) != 0)
        return bt_fail(BT_ERROR_ARTIFACT, "not a bittrue artifact. Make one with `bittrue compile`.");
    if (file.size < sizeof *header) return bt_damaged("header", "it is cut short");
    memcpy(header, file.bytes, sizeof *header);
    if (header->version > BT_FORMAT_VERSION)
        return bt_fail(BT_ERROR_VERSION,
                       "the artifact needs a newer runtime: it has format version %lu, which is newer than "
                       "this bittrue reads (%d). Upgrade bittrue.",
                       (unsigned long)header->version, BT_FORMAT_VERSION);
    if (header->version == 0) return bt_damaged("header", "there is no format version 0");
    if (header->size != file.size) return bt_damaged("header", "the file is cut short, or has bytes added");
    size_t from = offsetof(bt_header_record, size);
    if (header->checksum != bt_crc32(file.bytes + from, file.size - from))
        return bt_damaged("header", "its checksum does not match");
    if (!header->models.count || !inside(file, header->models, sizeof(bt_model_record)))
        return bt_damaged("header", "its models lie outside the file");
    return BT_OK;
}

static bt_status check_tables(bt_file file, const bt_model_record *model) {
    bool fits = inside(file, model->tensors, sizeof(bt_tensor_record)) &&
                inside(file, model->views, sizeof(bt_view_record)) &&
                inside(file, model->ops, sizeof(bt_op_record)) &&
                inside(file, model->inputs, sizeof(bt_port_record)) &&
                inside(file, model->outputs, sizeof(bt_port_record));
    return fits ? BT_OK : bt_damaged("model", "a table lies outside the file");
}

bt_status bt_open_model(bt_file file, const char *name, bt_model_record *model) {
    bt_header_record header = {.version = 0};
    BT_TRY(read_header(file, &header));
    char names[300] = "";
    for (size_t i = 0; i < header.models.count; i++) {
        BT_READ_RECORD(*model, file, header.models, i);
        const char *own = bt_file_text(file, model->name);
        if (!own) return bt_damaged("model", "its name lies outside the file");
        if (name ? strcmp(name, own) == 0 : header.models.count == 1) return check_tables(file, model);
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "", own);
    }
    if (name)
        return bt_fail(BT_ERROR_ARGUMENT, "the artifact has no model '%.100s'. Choose one with --model: %s.",
                       name, names);
    return bt_fail(BT_ERROR_ARGUMENT, "the artifact holds several models. Choose one with --model: %s.",
                   names);
}
