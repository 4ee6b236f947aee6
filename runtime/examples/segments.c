/* Prints where a recording has speech, in seconds, as examples/speech/segments.py does.
 *
 *     segments MODEL.btm FILE.wav
 *
 * The model is a voice detector such as Silero's, compiled with --state and a recipe for recordings. The file
 * is 16-bit PCM, and is read a frame at a time, as a microphone would be.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <bittrue.h>

static const double ON = 0.5,
                    OFF = 0.35; /* speech starts at the first probability, and lasts to the second */
static const double PAUSE = 0.2, SHORTEST = 0.25; /* a shorter pause ends no segment; a shorter one is none */

static _Noreturn void fail(const char *what, const char *why) {
    fprintf(stderr, "error: %s: %s\n", what, why);
    exit(2);
}

static bt_model *load(const char *path) {
    FILE *file = fopen(path, "rb");
    long size = file && !fseek(file, 0, SEEK_END) ? ftell(file) : -1;
    void *bytes = size > 0 ? malloc((size_t)size) : NULL;
    if (!bytes || fseek(file, 0, SEEK_SET) || fread(bytes, (size_t)size, 1, file) != 1)
        fail(path, "cannot read it");
    bt_model *model;
    if (bt_model_load(bytes, (size_t)size, NULL, &model)) fail(path, bt_last_error());
    fclose(file);
    free(bytes);
    return model;
}

/* The number after `key` in a recipe, or 0. */
static size_t setting(const char *recipe, const char *key) {
    const char *line = strstr(recipe, key);
    return line ? strtoul(line + strlen(key), NULL, 10) : 0;
}

static uint32_t little(const unsigned char *bytes, size_t count) {
    return count ? bytes[0] | little(bytes + 1, count - 1) << 8 : 0;
}

/* Leaves the file at its first sample, and returns how many its header promises. */
static size_t find_samples(FILE *wav, const char *path, size_t rate) {
    unsigned char chunk[12], format[16] = {0};
    if (fread(chunk, 12, 1, wav) != 1 || memcmp(chunk, "RIFF", 4) || memcmp(chunk + 8, "WAVE", 4))
        fail(path, "not a WAV file");
    for (;;) {
        if (fread(chunk, 8, 1, wav) != 1) fail(path, "it has no samples");
        uint32_t size = little(chunk + 4, 4);
        if (!memcmp(chunk, "data", 4)) break;
        if (!memcmp(chunk, "fmt ", 4) && size >= 16 && fread(format, 16, 1, wav) == 1) size -= 16;
        if (size > INT32_MAX - 1 || fseek(wav, (long)(size + size % 2), SEEK_CUR))
            fail(path, "it is damaged");
    }
    if (little(format + 14, 2) != 16) fail(path, "it is not 16-bit PCM. Convert it.");
    if (little(format + 2, 2) != 1) fail(path, "it is not mono, as the model needs. Mix it down.");
    if (little(format + 4, 4) != rate) fail(path, "its sample rate is not the recipe's. Resample it.");
    return little(chunk + 4, 4) / 2;
}

/* Moves the window on by `hop` samples, with zeros past the recording's end. Returns how many were read. */
static size_t advance(float *window, size_t length, size_t hop, FILE *wav, size_t left) {
    memmove(window, window + hop, (length - hop) * sizeof *window);
    size_t got = 0;
    for (size_t i = length - hop; i < length; i++) {
        unsigned char sample[2] = {0};
        got += got < left && fread(sample, 2, 1, wav) == 1;
        window[i] = (float)((int32_t)(little(sample, 2) ^ 0x8000) - 0x8000) / 32768;
    }
    return got;
}

static void print_segment(size_t start, size_t end, double seconds) {
    if ((double)(end - start) * seconds >= SHORTEST)
        printf("%.2f %.2f\n", (double)start * seconds, (double)end * seconds);
}

int main(int argc, char **argv) {
    if (argc != 3) fail("usage", "segments MODEL.btm FILE.wav");
    bt_model *model = load(argv[1]);
    bt_model_info info = {.size = sizeof info};
    bt_runner *runner; /* it keeps the state, which starts at zero */
    if (bt_model_describe(model, &info) || bt_runner_create(model, NULL, &runner))
        fail(argv[1], bt_last_error());
    size_t rate = setting(info.recipe, "rate = "), length = setting(info.recipe, "window = ");
    size_t hop = setting(info.recipe, "hop = ");
    if (!rate || !hop || hop > length || strstr(info.recipe, "taper"))
        fail(argv[1],
             "it needs a recipe with rate, window and hop, and no more. Compile it with --preprocess.");

    FILE *wav = fopen(argv[2], "rb");
    float *window = calloc(length, sizeof *window), probability;
    if (!wav || !window) fail(argv[2], "cannot read it");
    bt_buffer input = {window, length * sizeof *window}, output = {&probability, sizeof probability};
    double seconds = (double)hop / (double)rate;
    size_t total = find_samples(wav, argv[2], rate), done = 0, start = 0, end = 0; /* no segment: end is 0 */
    for (size_t frame = 0, got; (got = advance(window, length, hop, wav, total - done)); frame++) {
        done += got;
        if (bt_run(runner, &input, 1, &output, 1, NULL)) fail(argv[1], bt_last_error());
        if (probability >= (end ? OFF : ON)) {
            start = end ? start : frame;
            end = frame + 1;
        } else if (end && (double)(frame + 1 - end) * seconds >= PAUSE) {
            print_segment(start, end, seconds);
            end = 0;
        }
    }
    if (done < length) fail(argv[2], "it is shorter than a frame. Pad it with silence.");
    if (end) print_segment(start, end, seconds);

    fclose(wav);
    free(window);
    bt_runner_free(runner);
    bt_model_free(model);
    return 0;
}
