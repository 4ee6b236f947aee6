/* Dividing a Conv's outputs into tasks. */
#include "conv.h"

enum { ENOUGH_TASKS = BT_SIZED(32, 1) };

void bt_conv_divide(bt_step *step, const conv_plan *p, conv_tiling *t, size_t panel) {
    t->down = bt_divide_up(p->y.out, t->rows);
    t->across = bt_divide_up(p->x.out, t->width);
    size_t tiles = p->batch * p->groups * t->down * t->across;
    /* Whole cache lines of 8-bit output, so that threads don't write to the same one. */
    size_t least = bt_round_up(BT_CACHE_LINE, panel);
    if (4 * tiles * bt_divide_up(p->outputs, least) < ENOUGH_TASKS) least = panel;
    t->channels = bt_round_up(bt_divide_up(p->outputs, bt_divide_up(ENOUGH_TASKS, tiles)), least);
    t->parts = bt_divide_up(p->outputs, t->channels);
    step->tasks = tiles * t->parts;
}

conv_task bt_conv_task(const conv_plan *p, const conv_tiling *t, size_t index) {
    conv_task task = {.tile = index / t->parts, .first = index % t->parts * t->channels};
    size_t place = task.tile / p->groups, row = place / t->across;
    task.group = task.tile % p->groups;
    task.image = row / t->down;
    task.y = row % t->down * t->rows;
    task.x = place % t->across * t->width;
    task.rows = bt_min(t->rows, p->y.out - task.y);
    task.width = bt_min(t->width, p->x.out - task.x);
    task.end = bt_min(task.first + t->channels, conv_group_outputs(p, task.group));
    return task;
}
