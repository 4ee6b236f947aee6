/* Map runs by one of two methods: one function after another, or as one formula in vector registers. */
#ifndef BT_MAP_H
#define BT_MAP_H

#include "ops.h"

enum { MAP_OUT, MAP_STEPS, MAP_INPUTS };
enum { MAP_ARGUMENTS = 3 }; /* of a function, at most */

typedef struct {
    uint8_t function, arguments[MAP_ARGUMENTS];
} map_step;

#ifndef BT_FIRMWARE
/* For a set with `lanes`, and at least BT_CHUNK elements. */
bt_status bt_plan_formula(bt_step *step, bt_model *model, const map_step *steps, size_t length);
#endif

#endif
