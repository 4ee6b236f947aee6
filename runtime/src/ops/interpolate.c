/* WeightedGather and RoiAlign: each row of the result is a weighted sum of rows that the data choose. */
#include "ops.h"

#include <math.h>

/* Sums rows of x, BT_TAPS at a time. */
typedef struct {
    const bt_worker *worker;
    const bt_view *x;
    size_t width, count;
    const float *rows[BT_TAPS];
    float weights[BT_TAPS], *total;
} tap_sum;

/* The scratch holds BT_BLOCK floats for each waiting tap, and then the results. */
static float *after_taps(const bt_worker *worker) { return (float *)worker->scratch + BT_TAPS * BT_BLOCK; }

static void finish_taps(tap_sum *sum) {
    bt_kernel(sum->worker->kernels, weigh)(sum->rows, sum->weights, sum->count, sum->total, sum->width);
    sum->count = 0;
}

static inline void add_tap(tap_sum *sum, ptrdiff_t offset, float weight) {
    if (weight == 0) return;
    const bt_view *x = sum->x;
    bt_block row = bt_block_at(sum->worker, x, offset, 1, 0, sum->width, x->strides[x->rank - 1]);
    bool in_place = row.dtype == BT_FLOAT32 && row.step == 1;
    float *scratch = (float *)sum->worker->scratch + sum->count * BT_BLOCK;
    sum->rows[sum->count] = in_place ? row.data : bt_floats(sum->worker, &row, scratch);
    sum->weights[sum->count] = weight;
    if (++sum->count == BT_TAPS) finish_taps(sum);
}

/* ---- WeightedGather: (outer, n, inner) to (outer, m, inner). A task is a block of m by inner. ---- */

enum { TAPPED_OUT, TAPPED_X, TAPPED_INDICES, TAPPED_WEIGHTS };

static size_t tapped_rows(const bt_view *out) { return bt_max(BT_BLOCK / out->shape[2], 1); }

static void run_weightedgather(const bt_step *step, bt_worker *worker, size_t task) {
    const bt_view *out = &step->views[TAPPED_OUT], *x = &step->views[TAPPED_X];
    const bt_view *list = &step->views[TAPPED_INDICES], *shares = &step->views[TAPPED_WEIGHTS];
    size_t runs = bt_divide_up(out->shape[1], tapped_rows(out)), across = bt_divide_up(x->shape[2], BT_BLOCK);
    size_t first = task % runs * tapped_rows(out), inner = task / runs % across * BT_BLOCK;
    size_t outer = task / runs / across, rows = bt_min(tapped_rows(out), out->shape[1] - first);
    tap_sum sum = {.worker = worker, .x = x, .width = bt_min(BT_BLOCK, x->shape[2] - inner)};
    ptrdiff_t start = bt_along(x, 0, outer) + bt_along(x, 2, inner);
    sum.total = memset(after_taps(worker), 0, rows * sum.width * sizeof(float));
    for (size_t j = first; j < first + rows; j++, sum.total += sum.width) {
        const void *indices = bt_at(worker, list, bt_along(list, 0, outer) + bt_along(list, 1, j));
        const void *weights = bt_at(worker, shares, bt_along(shares, 0, outer) + bt_along(shares, 1, j));
        for (size_t tap = 0; tap < list->shape[2]; tap++) {
            uint32_t index = ((const uint32_t *)indices)[bt_along(list, 2, tap)];
            if (index < x->shape[1])
                add_tap(&sum, start + bt_along(x, 1, index),
                        ((const float *)weights)[bt_along(shares, 2, tap)]);
        }
        if (sum.count) finish_taps(&sum);
    }
    ptrdiff_t at = bt_along(out, 0, outer) + bt_along(out, 1, first) + bt_along(out, 2, inner);
    bt_block block = bt_block_at(worker, out, at, rows, out->strides[1], sum.width, out->strides[2]);
    bt_kernel(worker->kernels, store)(&block, after_taps(worker), sum.width);
}

static bt_status prepare_weightedgather(bt_step *step, bt_model *model) {
    (void)model;
    const bt_view *out = &step->views[TAPPED_OUT], *x = &step->views[TAPPED_X];
    const bt_view *list = &step->views[TAPPED_INDICES], *shares = &step->views[TAPPED_WEIGHTS];
    BT_REQUIRE(step,
               out->rank == 3 && x->rank == 3 && out->shape[0] == x->shape[0] && out->shape[2] == x->shape[2],
               "wrong shapes");
    BT_REQUIRE(step,
               list->dtype == BT_INT32 && list->rank == 3 && list->shape[0] == out->shape[0] &&
                   list->shape[1] == out->shape[1],
               "bad indices");
    BT_REQUIRE(step, shares->dtype == BT_FLOAT32 && bt_same_shape(shares, list), "bad weights");
    step->run = run_weightedgather;
    step->tasks =
        out->shape[0] * bt_divide_up(out->shape[1], tapped_rows(out)) * bt_divide_up(out->shape[2], BT_BLOCK);
    step->scratch_bytes = (BT_TAPS + 1) * BT_BLOCK * sizeof(float);
    return BT_OK;
}

/* ---- RoiAlign: (n, h, w, c) to (boxes, rows, columns, c). A task is one row of a box's bins. ---- */

enum { ROI_OUT, ROI_X, ROI_BOXES, ROI_IMAGES };
enum { ROI_MAX_SAMPLES = 4096 }; /* along one side of a bin */

typedef struct {
    float scale;
    uint32_t samples, half_pixel, reduction;
} roi_parameters;

/* How a box is divided along one axis. */
typedef struct {
    float start, bin;
    size_t samples, pixels;
    ptrdiff_t stride;
} roi_side;

/* The two pixels around a sample. */
typedef struct {
    ptrdiff_t offsets[2];
    float weights[2];
} roi_neighbours;

static roi_side roi_side_of(const bt_step *step, roi_parameters p, size_t axis, float from, float to) {
    const bt_view *x = &step->views[ROI_X];
    float shift = p.half_pixel ? 0.5f : 0, start = from * p.scale - shift;
    float length = to * p.scale - shift - start;
    float bin = (!p.half_pixel && length < 1 ? 1 : length) / (float)step->views[ROI_OUT].shape[axis];
    size_t needed = bin >= ROI_MAX_SAMPLES ? ROI_MAX_SAMPLES : bin > 0 ? (size_t)-floorf(-bin) : 0;
    return (roi_side){start, bin, p.samples ? p.samples : needed, x->shape[axis], x->strides[axis]};
}

/* False if the sample lies outside the image. */
static inline bool roi_sample(const roi_side *side, size_t bin, size_t sample, roi_neighbours *found) {
    float at =
        side->start + (float)bin * side->bin + ((float)sample + 0.5f) * side->bin / (float)side->samples;
    if (!(at >= -1 && at <= (float)side->pixels)) return false;
    size_t last = side->pixels - 1, low = at > 0 ? bt_min((size_t)at, last) : 0;
    float beyond = at > 0 && low < last ? at - (float)low : 0;
    *found =
        (roi_neighbours){{(ptrdiff_t)low * side->stride, (ptrdiff_t)bt_min(low + 1, last) * side->stride},
                         {1 - beyond, beyond}};
    return true;
}

/* Takes one product into the greatest so far. */
static void roi_keep_greater(tap_sum *sum, ptrdiff_t offset, float weight, float *greatest) {
    memset(sum->total, 0, sum->width * sizeof(float));
    add_tap(sum, offset, weight);
    finish_taps(sum);
    bt_kernel(sum->worker->kernels, fold)(BT_MAX, sum->total, 1, 0, greatest, sum->width);
}

/* Returns the floats of one bin. */
static const float *roi_bin(tap_sum *sum, bool greatest, ptrdiff_t start, const roi_side sides[2], size_t i,
                            size_t j) {
    float *best = sum->total + BT_BLOCK;
    size_t all = bt_max(sides[0].samples * sides[1].samples, 1), inside = 0;
    float share = greatest ? 1 : 1 / (float)all;
    roi_neighbours y, x;
    memset(sum->total, 0, sum->width * sizeof(float));
    for (size_t c = 0; greatest && c < sum->width; c++) best[c] = -INFINITY;
    for (size_t row = 0; row < sides[0].samples; row++) {
        if (!roi_sample(&sides[0], i, row, &y)) continue;
        for (size_t column = 0; column < sides[1].samples; column++) {
            if (!roi_sample(&sides[1], j, column, &x)) continue;
            inside++;
            for (size_t corner = 0; corner < 4; corner++) {
                ptrdiff_t offset = start + y.offsets[corner / 2] + x.offsets[corner % 2];
                float weight = y.weights[corner / 2] * x.weights[corner % 2] * share;
                if (greatest)
                    roi_keep_greater(sum, offset, weight, best);
                else
                    add_tap(sum, offset, weight);
            }
        }
    }
    if (greatest && inside < all) roi_keep_greater(sum, start, 0, best);
    if (sum->count) finish_taps(sum);
    return greatest ? best : sum->total;
}

static int64_t roi_image(const bt_step *step, const bt_worker *worker, size_t box) {
    const bt_view *images = &step->views[ROI_IMAGES];
    return *(const int64_t *)bt_at(worker, images, bt_along(images, 0, box));
}

static bt_status check_roialign(const bt_step *step, const bt_worker *worker) {
    for (size_t box = 0; box < step->views[ROI_IMAGES].count; box++)
        BT_TRY(bt_check_index(step, roi_image(step, worker, box), step->views[ROI_X].shape[0]));
    return BT_OK;
}

static void run_roialign(const bt_step *step, bt_worker *worker, size_t task) {
    const bt_view *out = &step->views[ROI_OUT], *x = &step->views[ROI_X], *boxes = &step->views[ROI_BOXES];
    size_t box = task / out->shape[1], i = task % out->shape[1];
    roi_parameters p;
    memcpy(&p, step->parameters, sizeof p);
    bt_block block = bt_block_at(worker, boxes, bt_along(boxes, 0, box), 1, 0, 4, boxes->strides[1]);
    const float *corners = bt_floats(worker, &block, (float *)worker->scratch);
    roi_side sides[] = {roi_side_of(step, p, 1, corners[1], corners[3]),
                        roi_side_of(step, p, 2, corners[0], corners[2])};
    ptrdiff_t image = bt_along(x, 0, bt_wrap(roi_image(step, worker, box), x->shape[0]));
    tap_sum sum = {.worker = worker, .x = x, .total = after_taps(worker)};
    for (size_t j = 0; j < out->shape[2]; j++)
        for (size_t c = 0; c < x->shape[3]; c += BT_BLOCK) {
            sum.width = bt_min(BT_BLOCK, x->shape[3] - c);
            const float *bin =
                roi_bin(&sum, p.reduction == BT_MAXIMUM, image + bt_along(x, 3, c), sides, i, j);
            ptrdiff_t at = bt_along(out, 0, box) + bt_along(out, 1, i) + bt_along(out, 2, j);
            block = bt_block_at(worker, out, at + bt_along(out, 3, c), 1, 0, sum.width, out->strides[3]);
            bt_kernel(worker->kernels, store)(&block, bin, sum.width);
        }
}

static bt_status prepare_roialign(bt_step *step, bt_model *model) {
    (void)model;
    const bt_view *out = &step->views[ROI_OUT], *x = &step->views[ROI_X], *boxes = &step->views[ROI_BOXES],
                  *images = &step->views[ROI_IMAGES];
    roi_parameters p;
    memcpy(&p, step->parameters, sizeof p);
    BT_REQUIRE_KNOWN(step, p.reduction == BT_MEAN || p.reduction == BT_MAXIMUM, "reduction");
    BT_REQUIRE_KNOWN(step, p.half_pixel <= 1, "parameter");
    BT_REQUIRE(step,
               out->rank == 4 && x->rank == 4 && out->shape[3] == x->shape[3] && boxes->rank == 2 &&
                   boxes->shape[0] == out->shape[0] && boxes->shape[1] == 4,
               "wrong shapes");
    BT_REQUIRE(step, images->dtype == BT_INT64 && images->rank == 1 && images->count == out->shape[0],
               "bad indices");
    BT_REQUIRE(step, p.samples <= ROI_MAX_SAMPLES, "bad size");
    step->check = check_roialign;
    step->run = run_roialign;
    step->tasks = out->shape[0] * out->shape[1];
    step->scratch_bytes = (BT_TAPS + 2) * BT_BLOCK * sizeof(float);
    return BT_OK;
}

BT_INTERNAL const bt_operator bt_weightedgather_operator = {
    .name = "weighted gather", .prepare = prepare_weightedgather, .min_views = 4, .max_views = 4};
BT_INTERNAL const bt_operator bt_roialign_operator = {
    .name = "roi align", .prepare = prepare_roialign, .min_views = 4, .max_views = 4};
