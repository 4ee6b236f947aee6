/* A step as firmware holds it: a few words of flash, which become a bt_step just before it runs.
 *
 *     operator, count of views, count of parameters, the parameters
 *     for each view: 0 if it is absent, or
 *         place | type << 8 | rank << 16, where, offset, scale, zero point, the sizes, the strides
 *
 * src/bittrue/backends/firmware/steps.py writes them. */
#ifndef BT_STEP_H
#define BT_STEP_H

#include "ops/ops.h"

/* `where` is a byte of the arena or of the constants, or the number of a port. */
enum { BT_ABSENT, BT_IN_ARENA, BT_IN_CONSTANTS, BT_IN_PORT };

typedef struct {
    char *arena;
    const char *constants;
    char *const *ports;
} bt_places;

/* Each view gets a tensor and an entry of `data` to itself. Returns the word after the step's last. */
static const uint32_t *bt_read_step(const uint32_t *word, const bt_places *places, bt_step *step,
                                    bt_view *views, bt_tensor *tensors, char **data) {
    *step = (bt_step){.name = "", .views = views, .view_count = word[1]};
    for (size_t i = 0; i < word[2]; i++) step->parameters[i] = word[3 + i];
    word += 3 + word[2];
    for (size_t i = 0; i < step->view_count; i++) {
        bt_view *v = &views[i];
        uint32_t place = *word & 0xFF;
        *v = (bt_view){.index = i, .dtype = (bt_dtype)(*word >> 8 & 0xFF), .rank = *word >> 16};
        word++;
        if (place == BT_ABSENT) continue;
        data[i] = place == BT_IN_ARENA       ? places->arena + word[0]
                  : place == BT_IN_CONSTANTS ? (char *)places->constants + word[0]
                                             : places->ports[word[0]];
        v->tensor = &tensors[i];
        v->tensor->space = place == BT_IN_ARENA ? BT_ARENA : place == BT_IN_PORT ? BT_PORT : BT_CONSTANT;
        v->tensor->data = place == BT_IN_CONSTANTS ? data[i] : NULL;
        v->element = bt_element_bytes(v->dtype);
        v->offset = word[1];
        memcpy(&v->scale, &word[2], sizeof v->scale);
        v->zero_point = (int32_t)word[3];
        v->count = 1;
        word += 4;
        for (size_t axis = 0; axis < v->rank; axis++) {
            v->shape[axis] = word[axis];
            v->strides[axis] = (int32_t)word[v->rank + axis];
            v->count *= word[axis];
        }
        word += 2 * v->rank;
    }
    return word;
}

#endif
