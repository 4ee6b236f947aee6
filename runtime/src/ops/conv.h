/* Conv runs by one of three methods, whose plans each start with a conv_plan. */
#ifndef BT_CONV_H
#define BT_CONV_H

#include "ops.h"

enum {
    CONV_OUT,
    CONV_X,
    CONV_WEIGHTS,
    CONV_MULTIPLIER,
    CONV_WEIGHT_ZERO,
    CONV_BIAS,
    CONV_OFFSET,
    CONV_RESIDUAL,
    CONV_TABLE,
    CONV_GAIN, /* a step without an activation has no such view */
    CONV_VIEWS
};

/* The weights in the artifact, which lasts only while the model loads. */
typedef struct {
    const char *data;
    const int8_t *zeros; /* NULL if they are all 0 */
    bt_dtype dtype;
    size_t channels, terms;
} conv_weights;

typedef struct {
    bt_axis y, x;
    bool integer;
    size_t batch, groups, inputs, outputs; /* the last two in one group */
    size_t in_pitch, out_pitch, residual_pitch;
    conv_weights weights;

    int32_t *start;       /* for each channel, the bias less what the input's zero point adds; 0 for floats */
    bt_epilogue epilogue; /* without the pointers that belong to a run */
    const float *identity; /* for an activation that is not plain: see conv_epilogue.c */
    bool plain;            /* whether a bt_epilogue describes the outputs */
    bool only_scales;      /* as in bt_epilogue_types */
} conv_plan;

typedef enum { CONV_GEMM, CONV_WINOGRAD, CONV_DEPTHWISE } conv_method;
enum { CONV_MAX_COLUMNS = 1 << 12 }; /* that a few outputs of the depthwise method may span */

/* From the shape alone. `direct` is the product that it would have otherwise. */
BT_INTERNAL conv_method bt_choose_method(const conv_plan *p, bt_dtype input, const bt_speeds *speeds,
                                         const bt_gemm *direct);
BT_INTERNAL bool bt_winograd_is_exact(const conv_plan *p);
BT_INTERNAL bt_status bt_plan_depthwise(bt_step *step, bt_model *model, const conv_plan *p);
BT_INTERNAL bt_status bt_plan_winograd(bt_step *step, bt_model *model, const conv_plan *p);
BT_INTERNAL bt_status bt_plan_gemm(bt_step *step, bt_model *model, const conv_plan *p, const bt_gemm *gemm);

#ifndef BT_FIRMWARE
bool bt_gemv_pays(const bt_step *step, const bt_model *model, const conv_plan *p);
bt_status bt_plan_gemv(bt_step *step, bt_model *model, const conv_plan *p);
#endif

/* Along an axis, the outputs that lie a dilation apart make an undilated layer of their own: a phase.
 * Winograd takes each pair of phases as an image, and all as long as the first. */
static inline size_t conv_phases(const bt_axis *axis) { return bt_min(axis->dilation, axis->out); }
static inline size_t conv_phase_length(const bt_axis *axis) {
    return bt_divide_up(axis->out, axis->dilation);
}

/* The squares of four outputs that those make, and the positions that it multiplies: two more for each. */
static inline size_t conv_squares(const bt_axis *axis) { return bt_divide_up(conv_phase_length(axis), 4); }
static inline size_t conv_positions(const bt_axis *axis) {
    return conv_phase_length(axis) + 2 * conv_squares(axis);
}

/* ---- conv_weights.c ---- */

BT_INTERNAL conv_weights bt_weights_of(const bt_view *weights, const bt_view *zeros);

/* The fastest product that the input's type and the weights admit. */
BT_INTERNAL const bt_gemm *bt_choose_gemm(bt_model *model, bt_dtype input, const conv_weights *w);

/* `count` weights of a channel, less their zero point, as int8, int16 or float32. */
BT_INTERNAL void bt_read_weights(const conv_weights *w, size_t channel, size_t first, size_t count,
                                 bt_dtype dtype, void *out);
BT_INTERNAL uint32_t bt_weight_sum(const conv_weights *w, size_t channel);
BT_INTERNAL uint32_t bt_weight_size(const conv_weights *w, size_t channel); /* the sum of their magnitudes */
BT_INTERNAL bool bt_weights_are_bytes(const conv_weights *w);
BT_INTERNAL bool bt_weights_are_symmetric(const conv_weights *w); /* none is -128 */
BT_INTERNAL bool bt_weights_are_finite(const conv_weights *w);
BT_INTERNAL bt_bound bt_weights_bound(const conv_weights *w);

/* Packs `count` terms of `channels` channels into zeroed memory, as one of the kernel's panels. */
BT_INTERNAL void bt_pack_panel(const conv_weights *w, const bt_gemm *gemm, size_t channel, size_t channels,
                               size_t first, size_t count, char *out);

/* All that the layout of packed weights depends on. */
typedef struct {
    const void *kernel;
    size_t sizes[4];
} conv_layout;

/* Memory for the weights in this layout, or NULL. It is zeroed and `*fresh`, unless an earlier layer has
 * packed the same weights there. */
#ifdef BT_FIRMWARE /* `bittrue embed` merges the blocks that are equal */
#define bt_packed_weights(model, w, layout, bytes, fresh)                                                    \
    (*(fresh) = BT_PRECOMPUTING, bt_precomputed_block(model, bytes, 1))
#else
char *bt_packed_weights(bt_model *model, const conv_weights *w, conv_layout layout, uint64_t bytes,
                        bool *fresh);
#endif

/* ---- conv_epilogue.c ---- */

/* Sets `start`, `epilogue` and `plain`, for a kernel that takes `shift` from its inputs. */
BT_INTERNAL bt_status bt_plan_epilogue(const bt_step *step, bt_model *model, conv_plan *p, int32_t shift);

/* Some outputs: a run of pixels, and a range of their channels. */
typedef struct {
    size_t pixel, pixels, channel, channels;
} conv_patch;

/* Whether a kernel with this `fused_multiple` can apply the epilogue to so many channels itself. */
static inline bool conv_is_fused(const conv_plan *p, size_t fused_multiple, size_t channels) {
    return p->plain && !p->epilogue.activation && fused_multiple &&
           (fused_multiple == 1 || channels % fused_multiple == 0);
}

/* What bt_conv_epilogue needs as `scratch`, for sums of this size. */
static inline size_t conv_epilogue_bytes(const conv_plan *p, size_t sums_bytes) {
    return p->plain && p->integer ? 0 : sums_bytes;
}

BT_INTERNAL bt_epilogue bt_conv_target(const bt_step *step, const bt_worker *worker, conv_patch patch);

/* Turns sums of [pixel][width] into outputs. It may spoil them. */
BT_INTERNAL void bt_conv_epilogue(const bt_step *step, const bt_worker *worker, conv_patch patch, void *sums,
                                  size_t width, float *scratch);

/* ---- conv_fold.c ---- */

/* Whether two pixels' outputs fill a kernel's vector, and lie as one pixel's would. It follows
 * bt_plan_epilogue. */
BT_INTERNAL bool bt_folds(const conv_plan *p, size_t lanes);
BT_INTERNAL void bt_fold_outputs(conv_plan *p);

#ifndef BT_FIRMWARE
/* Before bt_plan_epilogue, makes a narrow layer an equal one with more outputs, and chooses its product. Its
 * channels may then repeat the step's, and its last group may overlap the one before. */
bt_status bt_widen_conv(bt_model *model, bt_dtype input, conv_plan *p, const bt_gemm **gemm);
#endif

/* The first input channel of a group, and the count of its outputs. */
static inline size_t conv_group_start(const conv_plan *p, size_t channels, size_t group) {
    return BT_SIZED(bt_min(group * p->inputs, channels - p->inputs), ((void)channels, group * p->inputs));
}
static inline size_t conv_group_outputs(const conv_plan *p, size_t group) {
    return BT_SIZED(bt_min(p->outputs, p->weights.channels - group * p->outputs), ((void)group, p->outputs));
}

/* ---- conv_tiles.c ---- */

/* A task is a tile of one image's outputs, and some of their channels. */
typedef struct {
    size_t rows, width, channels; /* of a whole task */
    size_t down, across, parts;   /* how many tasks span the height, the width and a group's channels */
} conv_tiling;

typedef struct {
    size_t tile; /* the same for the tasks that read the same input */
    size_t image, group, y, x, rows, width;
    size_t first, end; /* channels within the group */
} conv_task;

/* Completes a tiling whose rows and width are set, and counts the step's tasks. */
BT_INTERNAL void bt_conv_divide(bt_step *step, const conv_plan *p, conv_tiling *tiling, size_t panel);
BT_INTERNAL conv_task bt_conv_task(const conv_plan *p, const conv_tiling *tiling, size_t index);

/* ---- conv_windows.c ---- */

/* Where a product finds the windows of a tile. */
typedef struct {
    enum {
        WINDOWS_IN_PLACE, /* in the input */
        WINDOWS_IN_BAND,  /* in a copy of the rows that they cover, padded and in the kernel's type */
        WINDOWS_JOINED,   /* copied on from that band, because their runs do not suit the kernel */
        WINDOWS_IM2COL,   /* copied tap by tap, because they leave most of a band unread */
    } place;
    bt_dtype dtype;
    size_t band_width, column_bytes; /* the last, of joined runs */
    size_t joined_at, bytes;         /* of scratch */
    bt_windows found;                /* but for `data` and `row_count` */
} conv_windows;

BT_INTERNAL bt_status bt_plan_windows(const bt_step *step, bt_model *model, const bt_gemm *gemm,
                                      const conv_plan *p, const conv_tiling *tiling, conv_windows *windows);

/* The task's windows. They are made in `scratch`, unless this worker's last task left them there. */
BT_INTERNAL bt_windows bt_find_windows(const bt_step *step, bt_worker *worker, const conv_windows *windows,
                                       const conv_task *task, char *scratch);

#endif
