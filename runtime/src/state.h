/* What a runner carries from one frame of a stream to the next. */
#ifndef BT_STATE_H
#define BT_STATE_H

#include "model.h"

/* A run reads one copy and writes the other. They trade places only if it succeeds. */
typedef struct {
    char *current, *next;
} bt_state;

/* Of each copy, with its tensors aligned. */
uint64_t bt_state_copy_bytes(const bt_model *model);

/* Points the state's ports, in a runner's table of tensors, at the two copies. */
void bt_state_bind(const bt_model *model, bt_state state, char **data);

/* Refuses a frame's input that holds NaN or infinity. */
bt_status bt_check_frame(const bt_tensor *input, const void *values);

/* Makes `next` current, unless it holds NaN or infinity. */
bt_status bt_state_advance(const bt_model *model, bt_state *state);

/* To and from the caller's form, which has nothing between its tensors. */
bt_status bt_state_read(const bt_model *model, bt_state state, bt_buffer to);
bt_status bt_state_restore(const bt_model *model, bt_state *state, const void *from, size_t bytes);

#endif
