/* Checks an artifact as a whole, and finds a model in it. */
#include "file.h"

#include <stdio.h>

static const uint8_t magic[8] = {0x89, 'B', 'T', 'M', '\r', '\n', 0x1A, '\n'};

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
    if (!header->models.count || !bt_inside_file(file, header->models, sizeof(bt_model_record)))
        return bt_damaged("header", "its models lie outside the file");
    return BT_OK;
}

static bt_status check_tables(bt_file file, const bt_model_record *model) {
    bool fits = bt_inside_file(file, model->tensors, sizeof(bt_tensor_record)) &&
                bt_inside_file(file, model->views, sizeof(bt_view_record)) &&
                bt_inside_file(file, model->ops, sizeof(bt_op_record)) &&
                bt_inside_file(file, model->inputs, sizeof(bt_port_record)) &&
                bt_inside_file(file, model->outputs, sizeof(bt_port_record));
    return fits ? BT_OK : bt_damaged("model", "a table lies outside the file");
}

/* The records from `first` on that have its name. From version 3, they are the plans of one model. */
static bt_table plans_from(bt_file file, bt_table models, uint32_t first, bt_model_record *model) {
    bt_table plans = {.where = models.where + first * (uint32_t)sizeof *model, .count = 1};
    BT_READ_RECORD(*model, file, plans, 0);
    for (bt_model_record next; file.version >= 3 && first + plans.count < models.count; plans.count++) {
        BT_READ_RECORD(next, file, plans, plans.count);
        if (next.name != model->name) break;
    }
    return plans;
}

static bt_status check_plans(bt_file file, bt_table plans) {
    if (plans.count > BT_MAX_PLANS) return bt_damaged("model", "it has too many plans");
    for (size_t i = 0; i < plans.count; i++) {
        bt_model_record plan;
        BT_READ_RECORD(plan, file, plans, i);
        BT_TRY(check_tables(file, &plan));
    }
    return BT_OK;
}

bt_status bt_open_model(bt_file *file, const char *name, bt_table *plans) {
    bt_header_record header = {.version = 0};
    BT_TRY(read_header(*file, &header));
    file->version = header.version;
    char names[300] = "";
    for (uint32_t i = 0; i < header.models.count; i += plans->count) {
        bt_model_record model;
        *plans = plans_from(*file, header.models, i, &model);
        const char *own = bt_file_text(*file, model.name);
        if (!own) return bt_damaged("model", "its name lies outside the file");
        if (name ? strcmp(name, own) == 0 : header.models.count == plans->count)
            return check_plans(*file, *plans);
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "", own);
    }
    if (name)
        return bt_fail(BT_ERROR_ARGUMENT, "the artifact has no model '%.100s'. Choose one with --model: %s.",
                       name, names);
    return bt_fail(BT_ERROR_ARGUMENT, "the artifact holds several models. Choose one with --model: %s.",
                   names);
}
