/* The geometry that Conv and Pool share. */
#include "ops.h"

static bool read_axis(const bt_step *step, size_t index, size_t kernel, bool ceil, bt_axis *axis) {
    bt_window_parameters p;
    memcpy(&p, step->parameters, sizeof p);
    *axis = (bt_axis){step->views[1].shape[1 + index],
                      step->views[0].shape[1 + index],
                      kernel,
                      p.strides[index],
                      p.dilations[index],
                      p.pads[index],
                      p.pads[2 + index]};
    uint64_t limit = 1 << 28, padded = (uint64_t)axis->in + axis->before + axis->after;
    if (!kernel || !axis->stride || !axis->dilation || axis->stride > limit || axis->dilation > limit ||
        padded > limit)
        return false;
    uint64_t extent = (uint64_t)(kernel - 1) * axis->dilation + 1,
             reach = padded + (ceil ? axis->stride - 1 : 0);
    if (extent > reach) return false;
    uint64_t out = (reach - extent) / axis->stride + 1;
    /* An overhanging window must not start in the padding after the input. */
    if (ceil && (out - 1) * axis->stride >= axis->in + axis->before) out--;
    return out == axis->out;
}

bt_status bt_read_window(const bt_step *step, size_t kernel_height, size_t kernel_width, bool ceil,
                         bt_axis *y, bt_axis *x) {
    const bt_view *out = &step->views[0], *in = &step->views[1];
    BT_REQUIRE(step, out->rank == 4 && in->rank == 4 && out->shape[0] == in->shape[0], "wrong rank or batch");
    BT_REQUIRE(step, bt_row_pitch(out) && bt_row_pitch(in), "its pixels are not evenly spaced");
    BT_REQUIRE(step, read_axis(step, 0, kernel_height, ceil, y) && read_axis(step, 1, kernel_width, ceil, x),
               "its window does not give its output's size");
    return BT_OK;
}
