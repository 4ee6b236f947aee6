/* Reads a model's recipe, in the one form that bittrue stores it in, and works out its sizes. */
#include "framing.h"

#include "float_modes.h"

#include <math.h>
#include <stdio.h>

enum { MAX_SIDE = 16384 };

/* All zero if the recipe does not give it. */
typedef struct {
    int height, width;
    bool lone; /* it was written as one number */
} sides;

typedef struct {
    sides resize, crop, canvas;
    bool letterbox, top_left, round_down, antialias, bgr, channels_last;
    int fill;
    bt_filter filter;
} recipe;

static bool read_sides(const char *text, sides *s) {
    s->lone = sscanf(text, "[%6d, %6d]", &s->height, &s->width) != 2;
    if (s->lone && sscanf(text, "%6d", &s->height) != 1) return false;
    if (s->lone) s->width = s->height;
    return s->height > 0 && s->height <= MAX_SIDE && s->width > 0 && s->width <= MAX_SIDE;
}

static bool same(const char *a, const char *b) { return strcmp(a, b) == 0; }

/* False for what cannot be done here. */
static bool read_key(const char *key, const char *value, recipe *r) {
    if (same(key, "resize")) return read_sides(value, &r->resize);
    if (same(key, "crop")) return read_sides(value, &r->crop);
    if (same(key, "fill")) return sscanf(value, "%4d", &r->fill) == 1 && r->fill >= 0 && r->fill <= 255;
    if (same(key, "letterbox")) {
        r->letterbox = true;
        r->top_left = same(value, "\"top-left\"");
        return r->top_left || same(value, "true") || read_sides(value, &r->canvas);
    }
    if (same(key, "antialias")) {
        r->antialias = false;
        return same(value, "false");
    }
    if (same(key, "crop_rounding")) {
        r->round_down = true;
        return same(value, "\"down\"");
    }
    if (same(key, "color")) {
        r->bgr = same(value, "\"bgr\"");
        return r->bgr || same(value, "\"rgb\"") || same(value, "\"gray\"");
    }
    if (same(key, "layout")) {
        r->channels_last = true;
        return same(value, "\"nhwc\"");
    }
    if (same(key, "std")) return same(value, "[1.0]");
    if (same(key, "interpolation")) {
        static const char names[][11] = {"\"nearest\"", "\"box\"",     "\"bilinear\"",
                                         "\"hamming\"", "\"bicubic\"", "\"lanczos\""};
        for (r->filter = BT_NEAREST; r->filter <= BT_LANCZOS; r->filter++)
            if (same(value, names[r->filter - BT_NEAREST])) return true;
    }
    return same(key, "exif");
}

static bt_status needs_camera(const char *why, int length) {
    return bt_fail(BT_ERROR_UNSUPPORTED,
                   "bt_preprocess cannot serve a model with %.*s. Compile it with --camera.", length, why);
}

static bt_status read_recipe(const char *text, recipe *r) {
    *r = (recipe){.antialias = true, .fill = 114, .filter = BT_BILINEAR};
    if (!*text || *text == '[') return needs_camera("no recipe", -1);
    for (; *text && *text != '['; text += strspn(text, "\n")) {
        char key[16], value[32];
        size_t length = strcspn(text, "\n");
        if (sscanf(text, "%15s = %31[^\n]", key, value) != 2 || !read_key(key, value, r))
            return needs_camera(text, (int)bt_min(length, 80));
        text += length;
    }
    return BT_OK;
}

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static void fit_inside(bt_axis *y, bt_axis *x, bool top_left) {
    if (top_left) {
        y->scaled = least(y->canvas, y->frame * x->canvas / x->frame);
        x->scaled = least(x->canvas, x->frame * y->canvas / y->frame);
    } else {
        /* YOLO's doubles decide the ties. `volatile` holds them between the changes of mode. */
        bt_float_modes callers;
        bt_default_float_modes(&callers);
        volatile double height = (double)y->frame, width = (double)x->frame;
        double ratio = fmin((double)y->canvas / height, (double)x->canvas / width);
        height = rint(height * ratio);
        width = rint(width * ratio);
        bt_restore_float_modes(&callers);
        y->scaled = (int64_t)height;
        x->scaled = (int64_t)width;
    }
    if (!y->scaled) y->scaled = 1;
    if (!x->scaled) x->scaled = 1;
}

static void choose_sizes(const recipe *r, bt_axis *y, bt_axis *x) {
    sides given = r->canvas.height ? r->canvas : r->resize;
    y->canvas = given.height ? given.height : y->input;
    x->canvas = given.height ? given.width : x->input;
    if (r->letterbox) {
        fit_inside(y, x, r->top_left);
        return;
    }
    if (given.lone) {
        y->canvas = given.height * y->frame / least(y->frame, x->frame);
        x->canvas = given.width * x->frame / least(y->frame, x->frame);
    } else if (!given.height && r->crop.height) {
        y->canvas = y->frame;
        x->canvas = x->frame;
    }
    y->scaled = y->canvas;
    x->scaled = x->canvas;
}

/* False if the result has not the input's size. */
static bool place(bt_axis *a, int64_t crop, const recipe *r) {
    int64_t excess = a->canvas - a->input;
    a->canvas_at = excess > 0 ? -bt_divide_nearest(excess, 2) : -excess / 2;
    if (r->round_down) a->canvas_at = excess > 0 ? -(excess / 2) : (1 - excess) / 2;
    a->scaled_at = a->canvas_at + (r->top_left ? 0 : (a->canvas - a->scaled) / 2);
    return (crop ? crop : a->canvas) == a->input;
}

bt_status bt_plan_framing(const bt_model *model, size_t height, size_t width, bt_framing *framing) {
    bt_tensor_info input = {.size = sizeof input};
    BT_TRY(bt_model_input(model, 0, &input));
    if (model->input_count - model->state_count != 1 || input.dtype != BT_UINT8 || input.rank != 4 ||
        !input.bytes)
        return needs_camera("an input other than uint8 pixels", -1);
    recipe r;
    BT_TRY(read_recipe(model->recipe, &r));
    size_t channels = input.shape[3];
    if ((channels != 1 && channels != 3) || (input.shape[1] <= 3 && !r.channels_last))
        return needs_camera("its channels first", -1);

    bt_axis y = {.frame = (int64_t)height, .input = (int64_t)input.shape[1]};
    bt_axis x = {.frame = (int64_t)width, .input = (int64_t)input.shape[2]};
    choose_sizes(&r, &y, &x);
    if (y.scaled * x.scaled > BT_MAX_FRAME_PIXELS)
        return bt_fail(BT_ERROR_ARGUMENT, "resized, the frame would have over 64,000,000 pixels. Crop it.");
    if (!place(&y, r.crop.height, &r) || !place(&x, r.crop.width, &r))
        return bt_fail(BT_ERROR_ARGUMENT,
                       "the recipe does not bring this frame to the input's size. Compile with crop = "
                       "[%zu, %zu] in it.",
                       input.shape[1], input.shape[2]);
    *framing = (bt_framing){.down = y,
                            .across = x,
                            .filter = r.antialias ? r.filter : BT_LINEAR,
                            .channels = channels,
                            .bgr = r.bgr,
                            .fill = (uint8_t)r.fill};
    return BT_OK;
}
