/* Reads one raw frame, and prints its boxes in the frame's pixels: class, score, left, top, right, bottom.
 *
 *     boxes MODEL.btm rgb|bgr|gray|nv12 WIDTH HEIGHT FRAME
 *
 * The model is a detector that was deployed with --camera. Its head is `boxes`, or a YOLO's in one output.
 */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <bittrue.h>

enum { MAX_OUTPUTS = 8 };
static const float MIN_SCORE = 0.25f;

typedef struct {
    float corners[4]; /* left, top, right and bottom, in the input */
    float score;
    int label;
} box;

static const char *recipe; /* it ends with the model's facts */
static bool fractions;     /* boxes are in fractions of the input's sides */
static bt_tensor_info input = {.size = sizeof input}, outputs[MAX_OUTPUTS];
static bt_buffer results[MAX_OUTPUTS];
static size_t output_count, box_count;
static box *boxes;

static _Noreturn void fail(const char *why, const char *detail) {
    fprintf(stderr, "error: %s%s\n", why, detail);
    exit(2);
}

static void check(bt_status status) {
    if (status != BT_OK) fail(bt_last_error(), "");
}

static bt_buffer resized(void *data, size_t bytes) {
    if (!(data = realloc(data, bytes))) fail("out of memory", "");
    return (bt_buffer){.data = data, .bytes = bytes};
}

static bt_buffer read_file(const char *path) {
    FILE *file = fopen(path, "rb");
    long size = file && fgetc(file) != EOF && !fseek(file, 0, SEEK_END) ? ftell(file) : 0;
    if (size <= 0) fail("cannot read ", path);
    bt_buffer content = resized(NULL, (size_t)size);
    if (fseek(file, 0, SEEK_SET) || fread(content.data, content.bytes, 1, file) != 1)
        fail("cannot read ", path);
    fclose(file);
    return content;
}

static bool says(const char *text) { return strstr(recipe, text); }

static void add(box found) {
    if (found.score > 1.1f)
        fail("a score is over 1. Check the head, and that the model has its sigmoid.", "");
    if (!(found.score >= MIN_SCORE) || found.label < 0) return;
    if (!fractions && fmaxf(found.corners[2], found.corners[3]) < 2 && found.corners[2] > 0)
        fail("a box ends within two pixels of the corner. ", "Set units = \"fractions\" in the recipe.");
    boxes = resized(boxes, (box_count + 1) * sizeof *boxes).data;
    boxes[box_count++] = found;
}

/* ---- The head `boxes`: the model has suppressed them itself ---- */

static size_t length(size_t output) {
    return outputs[output].bytes / (outputs[output].dtype == BT_INT64 ? 8 : 4);
}

static float value(size_t output, size_t i) {
    const void *data = results[output].data;
    if (outputs[output].dtype == BT_INT64) return (float)((const int64_t *)data)[i];
    return outputs[output].dtype == BT_INT32 ? (float)((const int32_t *)data)[i] : ((const float *)data)[i];
}

/* Takes one table of six columns; or corners, then scores and classes, and perhaps a count. Classes come
 * first where their type or the scores' name says so, and in TensorFlow's four float outputs.
 * Rows that the model did not fill have a score of 0, so the outputs NAME.extent are not needed. */
static void read_boxes(void) {
    size_t found[MAX_OUTPUTS] = {0}, used = 0;
    for (size_t i = 0; i < output_count; i++)
        if (!strstr(outputs[i].name, ".extent")) found[used++] = i;
    size_t table = found[0], scores = found[1], labels = found[2], columns = used < 3 ? 6 : 4;
    size_t rows = length(table) / columns, last = found[used - 1];
    if (outputs[table].rank < 2 || outputs[table].shape[outputs[table].rank - 1] != columns ||
        (columns == 4 && (length(scores) != rows || length(labels) != rows)))
        fail("the outputs are not corners, scores and classes. Put them in that order with --outputs.", "");
    bool floats = used == 4 && outputs[labels].dtype == BT_FLOAT32 && outputs[last].dtype == BT_FLOAT32;
    bool tensorflow = floats && !says("units = \"pixels\"");
    bool y_first = says("order = \"yxyx\"") || (tensorflow && !says("order = \"xyxy\""));
    fractions |= tensorflow;
    if (columns == 4 && (outputs[scores].dtype != BT_FLOAT32 || strstr(outputs[labels].name, "score") ||
                         (floats && !strstr(outputs[scores].name, "score")))) {
        scores = found[2];
        labels = found[1];
    }
    for (size_t i = 0; i < rows && (used % 2 || (float)i < value(last, 0)); i++) {
        float label = columns == 6 ? value(table, 6 * i + 5) : value(labels, i);
        if (!(fabsf(label - roundf(label)) < 0.05f && fabsf(label) < 1e9f))
            fail("a class is no whole number. ", "This program reads corners, then scores, then classes.");
        box next = {.score = columns == 6 ? value(table, 6 * i + 4) : value(scores, i),
                    .label = (int)roundf(label)};
        for (size_t k = 0; k < 4; k++) next.corners[k ^ y_first] = value(table, columns * i + k);
        add(next);
    }
}

/* ---- A YOLO's head: a row for each cell, with its centre, size, perhaps objectness, and scores ---- */

/* YOLOX's rows are relative to the cells of grids with strides of 8, 16, 32 and so on. */
static void leave_cell(size_t row, float *place) {
    for (size_t stride = 8; stride <= 128; stride *= 2) {
        size_t across = (input.shape[2] + stride - 1) / stride, down = (input.shape[1] + stride - 1) / stride;
        if (row < across * down) {
            place[0] = (place[0] + (float)(row % across)) * (float)stride;
            place[1] = (place[1] + (float)(row / across)) * (float)stride;
            for (size_t k = 2; k < 4; k++) place[k] = expf(place[k]) * (float)stride;
            return;
        }
        row -= across * down;
    }
    fail("the output has more rows than YOLOX has cells. Check the recipe's head.", "");
}

static void read_yolo(size_t first_score, bool in_cells) {
    if (output_count != 1 || outputs[0].rank != 3)
        fail("a YOLO's head must be one output of three axes.", "");
    bool columns_first = outputs[0].shape[1] < outputs[0].shape[2];
    size_t rows = outputs[0].shape[columns_first ? 2 : 1], columns = outputs[0].shape[columns_first ? 1 : 2];
    size_t step = columns_first ? rows : 1;
    bool untrained = first_score == 5 && columns == 6 && !in_cells; /* YOLOv5's score for its only class */
    for (size_t row = 0; row < rows; row++) {
        size_t at = columns_first ? row : row * columns;
        for (size_t column = first_score; column < columns; column++) {
            float objectness = first_score == 5 ? value(0, at + 4 * step) : 1;
            float score = untrained ? objectness : objectness * value(0, at + column * step);
            if (score < MIN_SCORE) continue;
            float p[4];
            for (size_t k = 0; k < 4; k++) p[k] = value(0, at + k * step);
            if (in_cells) leave_cell(row, p);
            add((box){.corners = {p[0] - p[2] / 2, p[1] - p[3] / 2, p[0] + p[2] / 2, p[1] + p[3] / 2},
                      .score = score,
                      .label = (int)(column - first_score)});
        }
    }
}

static float overlap(const float *a, const float *b) {
    float width = fminf(a[2], b[2]) - fmaxf(a[0], b[0]), height = fminf(a[3], b[3]) - fmaxf(a[1], b[1]);
    float both = fmaxf(width, 0) * fmaxf(height, 0);
    return both / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both);
}

/* ---- From the input's pixels to the frame's ---- */

/* Prints the best box, drops those of its class that overlap it by over `iou`, and repeats. */
static void print_boxes(const bt_frame *frame, const bt_placement *at, float iou) {
    double width = fractions ? (double)input.shape[2] : 1, height = fractions ? (double)input.shape[1] : 1;
    while (box_count) {
        size_t first = 0, kept = 0;
        for (size_t i = 1; i < box_count; i++)
            if (boxes[i].score > boxes[first].score) first = i;
        box best = boxes[first];
        printf("%d %.3f", best.label, best.score);
        for (size_t k = 0; k < 4; k += 2) {
            double x = (best.corners[k] * width - at->offset_x) / at->scale_x;
            double y = (best.corners[k + 1] * height - at->offset_y) / at->scale_y;
            printf(" %.1f %.1f", fmin(fmax(x, 0), (double)frame->width),
                   fmin(fmax(y, 0), (double)frame->height));
        }
        printf("\n");
        for (size_t i = 0; i < box_count; i++) {
            bool hidden = boxes[i].label == best.label && overlap(boxes[i].corners, best.corners) > iou;
            if (i != first && !hidden) boxes[kept++] = boxes[i];
        }
        box_count = kept;
    }
}

/* Returns the overlap past which a box is still to be suppressed. */
static float read_head(void) {
    const char *unread[] = {"columns = ",       "class_axis = ", "values = \"logits\"",
                            "order = \"xywh\"", " = \"pose\"",   "task = \"obb\""};
    for (size_t i = 0; i < sizeof unread / sizeof *unread; i++)
        if (says(unread[i])) fail("this program does not read a model with ", unread[i]);
    fractions = says("units = \"fractions\"") && !says("units = \"pixels\"");
    bool v8 = says("head = \"yolov8\""), six = outputs[0].rank == 3 && outputs[0].shape[2] == 6;
    bool chosen = says("head = \"boxes\"") || (v8 && six && !says("2 probability"));
    if (chosen ? says("order = \"cxcywh\"") : says("xyxy\"") || says("yxyx\"") || says("corners = true"))
        fail("this program reads chosen boxes as corners, and a YOLO's rows as centres and sizes.", "");
    if (chosen) {
        read_boxes();
        return INFINITY;
    }
    if (!says("head = \"yolo")) fail("the recipe's head must be boxes, yolox, yolov5 or yolov8.", "");
    read_yolo(v8 ? 4 : 5, says("head = \"yolox\""));
    const char *iou = strstr(recipe, "\niou = ");
    return iou ? strtof(iou + strlen("\niou = "), NULL) : 0.65f;
}

int main(int argc, char **argv) {
    const char *formats[] = {[BT_RGB] = "rgb", [BT_BGR] = "bgr", [BT_GRAY] = "gray", [BT_NV12] = "nv12"};
    bt_frame frame = {.size = sizeof frame};
    for (bt_pixel_format format = BT_RGB; argc == 6 && format <= BT_NV12; format++)
        if (!strcmp(argv[2], formats[format])) frame.format = format;
    if (!frame.format) fail("usage: ", "boxes MODEL.btm rgb|bgr|gray|nv12 WIDTH HEIGHT FRAME");

    bt_model *model;
    bt_runner *runner;
    bt_model_info info = {.size = sizeof info};
    bt_buffer artifact = read_file(argv[1]);
    check(bt_model_load(artifact.data, artifact.bytes, NULL, &model));
    check(bt_runner_create(model, NULL, &runner));
    check(bt_model_describe(model, &info));
    check(bt_model_input(model, 0, &input));
    recipe = info.recipe;
    if (info.outputs > MAX_OUTPUTS) fail("too many outputs in ", argv[1]);
    for (; output_count < info.outputs; output_count++) {
        bt_tensor_info *output = &outputs[output_count];
        output->size = sizeof *output;
        check(bt_model_output(model, output_count, output));
        if (output->dtype != BT_FLOAT32 && output->dtype != BT_INT32 && output->dtype != BT_INT64)
            fail("not float32, int32 or int64: the output ", output->name);
        results[output_count] = resized(NULL, output->bytes);
    }
    bt_buffer pixels = resized(NULL, input.bytes), content = read_file(argv[5]);

    /* With a camera, this part runs for each frame. */
    frame.width = strtoul(argv[3], NULL, 10);
    frame.height = strtoul(argv[4], NULL, 10);
    frame.pixels = content.data;
    frame.bytes = content.bytes;
    bt_placement placement = {.size = sizeof placement};
    check(bt_preprocess(model, &frame, pixels, &placement));
    size_t halves = frame.format == BT_GRAY ? 2 : frame.format == BT_NV12 ? 3 : 6; /* of a byte, in a pixel */
    if (content.bytes != frame.width * frame.height * halves / 2)
        fail("more bytes than one frame of that size and format in ", argv[5]);
    check(bt_run(runner, &pixels, 1, results, output_count, NULL));
    print_boxes(&frame, &placement, read_head());

    free(artifact.data);
    free(content.data);
    free(pixels.data);
    bt_runner_free(runner);
    bt_model_free(model);
    return 0;
}
