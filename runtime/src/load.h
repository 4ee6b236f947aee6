/* What the loader's two halves share: model.c reads a model, and load.c each of its plans. */
#ifndef BT_LOAD_H
#define BT_LOAD_H

#include "file.h"

typedef struct {
    bt_file file;
    bool in_place;
    bt_model_record record; /* of the plan at hand */
    bt_model *model;        /* that plan */
    const bt_tensor **kept; /* a hash table of the constants that were copied, by their place in the file */
    size_t kept_slots;
} bt_loader;

/* A text that lives as long as the model. */
bt_status bt_keep_text(bt_loader *l, uint32_t where, const char **text);

bt_status bt_read_plan(bt_loader *l);

#endif
