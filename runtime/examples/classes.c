/* Reads one raw frame, and prints its best class: the number, the score and the name.
 *
 *     classes MODEL.btm rgb|bgr|gray|nv12 WIDTH HEIGHT FRAME
 *
 * The model is a classifier that was deployed with --camera. With --classes too, it knows their names.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <bittrue.h>

static _Noreturn void fail(const char *why, const char *detail) {
    fprintf(stderr, "error: %s%s\n", why, detail);
    exit(2);
}

static void check(bt_status status) {
    if (status != BT_OK) fail(bt_last_error(), "");
}

static bt_buffer allocated(size_t bytes) {
    bt_buffer buffer = {.data = malloc(bytes), .bytes = bytes};
    if (!buffer.data) fail("out of memory", "");
    return buffer;
}

static bt_buffer read_file(const char *path) {
    FILE *file = fopen(path, "rb");
    long size = file && fgetc(file) != EOF && !fseek(file, 0, SEEK_END) ? ftell(file) : 0;
    if (size <= 0) fail("cannot read ", path);
    bt_buffer content = allocated((size_t)size);
    if (fseek(file, 0, SEEK_SET) || fread(content.data, content.bytes, 1, file) != 1)
        fail("cannot read ", path);
    fclose(file);
    return content;
}

/* Goes through a TOML list of strings, prints the one at `index`, and returns how many there are. */
static long print_item(const char *list, long index) {
    long count = 0;
    for (const char *at = strpbrk(list, "\"]"); at && *at == '"'; at = strpbrk(at + 1, "\"]"), count++) {
        for (at++; *at && *at != '"'; at++) {
            if (*at == '\\' && (at[1] == '"' || at[1] == '\\')) at++;
            if (count == index) putchar(*at);
        }
        if (!*at) break;
    }
    return count;
}

/* The names are those of the recipe's [task], or else among the model's facts that follow it. A list that is
 * shorter than the scores, as without a background class, starts at the offset that is stored beside it. */
static void print_name(const char *recipe, long index, long scores) {
    const char *names = strstr(recipe, "\nclasses = ["), *offset = NULL;
    if (!names && (names = strstr(recipe, "\nnames = ["))) offset = strstr(recipe, "\nlabel_offset = ");
    if (offset && print_item(names, -1) != scores) index -= strtol(strchr(offset, '=') + 1, NULL, 10);
    if (names) print_item(names, index);
}

int main(int argc, char **argv) {
    const char *formats[] = {[BT_RGB] = "rgb", [BT_BGR] = "bgr", [BT_GRAY] = "gray", [BT_NV12] = "nv12"};
    bt_frame frame = {.size = sizeof frame};
    for (bt_pixel_format format = BT_RGB; argc == 6 && format <= BT_NV12; format++)
        if (!strcmp(argv[2], formats[format])) frame.format = format;
    if (!frame.format) fail("usage: ", "classes MODEL.btm rgb|bgr|gray|nv12 WIDTH HEIGHT FRAME");

    bt_model *model;
    bt_runner *runner;
    bt_model_info info = {.size = sizeof info};
    bt_tensor_info input = {.size = sizeof input}, output = {.size = sizeof output};
    bt_buffer artifact = read_file(argv[1]), content = read_file(argv[5]);
    check(bt_model_load(artifact.data, artifact.bytes, NULL, &model));
    check(bt_runner_create(model, NULL, &runner));
    check(bt_model_describe(model, &info));
    check(bt_model_input(model, 0, &input));
    check(bt_model_output(model, 0, &output));
    long count = (long)(output.bytes / sizeof(float));
    if (info.outputs != 1 || output.dtype != BT_FLOAT32 || count < 2)
        fail("the output is not one row of float32 scores in ", argv[1]);
    bt_buffer pixels = allocated(input.bytes), result = allocated(output.bytes);

    /* With a camera, this part runs for each frame. */
    frame.width = strtoul(argv[3], NULL, 10);
    frame.height = strtoul(argv[4], NULL, 10);
    frame.pixels = content.data;
    frame.bytes = content.bytes;
    check(bt_preprocess(model, &frame, pixels, NULL));
    size_t halves = frame.format == BT_GRAY ? 2 : frame.format == BT_NV12 ? 3 : 6; /* of a byte, in a pixel */
    if (content.bytes != frame.width * frame.height * halves / 2)
        fail("more bytes than one frame of that size and format in ", argv[5]);
    check(bt_run(runner, &pixels, 1, &result, 1, NULL));
    const float *scores = result.data;
    long best = 0;
    for (long i = 1; i < count; i++)
        if (scores[i] > scores[best]) best = i;
    printf("%ld %g ", best, (double)scores[best]);
    print_name(info.recipe, best, count);
    putchar('\n');

    free(artifact.data);
    free(content.data);
    free(pixels.data);
    free(result.data);
    bt_runner_free(runner);
    bt_model_free(model);
    return 0;
}
