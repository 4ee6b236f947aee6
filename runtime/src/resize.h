/* Resizing a frame. */
#ifndef BT_RESIZE_H
#define BT_RESIZE_H

#include "taps.h"

enum { BT_MAX_FRAME_PIXELS = 64000000 };

/* A copy of the caller's frame, checked and with its defaults filled in. */
bt_status bt_read_frame(bt_frame *frame, const bt_frame *given, size_t longest_side);

/* bt_resize, for arguments that are checked and have no defaults left. */
bt_status bt_resize_checked(const bt_kernels *, const bt_frame *, const bt_resize_options *, uint8_t *out);

#endif
