/* Prints where a recording has speech, in seconds, as examples/speech/segments.py does.
 *
 *     segments MODEL.btm FILE.wav
 *
 * The model is a voice detector such as Silero's, compiled with --state and a recipe for recordings. The file
 * has integers of 16 to 32 bits, or 32-bit floats. It is read a frame at a time, as a microphone would be.
 */
#include <math.h>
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

typedef struct {
    FILE *file;
    const char *path;
    size_t width, left; /* the bytes of a sample; the samples that the header still promises, or SIZE_MAX */
    int floats;
} recording;

/* Leaves the file at its first sample. */
static recording open_wav(const char *path, size_t rate) {
    FILE *wav = fopen(path, "rb");
    unsigned char chunk[12], format[26] = {0};
    if (!wav) fail(path, "cannot read it");
    if (fread(chunk, 12, 1, wav) != 1 || memcmp(chunk, "RIFF", 4) || memcmp(chunk + 8, "WAVE", 4))
        fail(path, "not a WAV file");
    for (;;) {
        if (fread(chunk, 8, 1, wav) != 1) fail(path, "it has no samples");
        uint32_t size = little(chunk + 4, 4), rest = size;
        if (!memcmp(chunk, "data", 4)) break;
        if (!memcmp(chunk, "fmt ", 4))
            rest -= (uint32_t)fread(format, 1, size < sizeof format ? size : sizeof format, wav);
        if (size > INT32_MAX - 1 || fseek(wav, (long)(rest + size % 2), SEEK_CUR))
            fail(path, "it is damaged");
    }
    enum { PCM = 1, FLOATS = 3, EXTENSIBLE = 0xFFFE };
    uint32_t kind = little(format + (little(format, 2) == EXTENSIBLE ? 24 : 0), 2);
    uint32_t bits = little(format + 14, 2), size = little(chunk + 4, 4);
    if (!(kind == PCM && (bits == 16 || bits == 24 || bits == 32)) && !(kind == FLOATS && bits == 32))
        fail(path, "it is neither PCM of 16 to 32 bits nor 32-bit floats. Convert it.");
    if (little(format + 2, 2) != 1) fail(path, "it is not mono, as the model needs. Mix it down.");
    if (little(format + 4, 4) != rate) fail(path, "its sample rate is not the recipe's. Resample it.");
    /* A program that wrote to a pipe could not know the size, and put one of these. */
    int unknown = (size >= 0x7FFF0000 && size <= 0x80000000) || size >= 0xFFFFFF00;
    return (recording){wav, path, bits / 8, unknown ? SIZE_MAX : size / (bits / 8), kind == FLOATS};
}

/* The next sample, with full scale at 1. Returns 0 at the recording's end. */
static int next_sample(recording *wav, float *sample) {
    unsigned char bytes[4] = {0};
    if (!wav->left) return 0;
    if (fread(bytes + 4 - wav->width, wav->width, 1, wav->file) != 1) {
        if (wav->left != SIZE_MAX) fail(wav->path, "it is truncated. Copy it again.");
        return 0;
    }
    wav->left -= wav->left != SIZE_MAX;
    uint32_t word = little(bytes, 4);
    *sample = (float)((int64_t)(word ^ 0x80000000) - 0x80000000) / 0x1p31f;
    if (wav->floats) memcpy(sample, &word, sizeof word);
    if (!isfinite(*sample)) fail(wav->path, "it has NaN or infinity. Repair it.");
    return 1;
}

/* Moves the window on by `hop` samples, with zeros past the recording's end. Returns how many were read. */
static size_t advance(float *window, size_t length, size_t hop, recording *wav) {
    memmove(window, window + hop, (length - hop) * sizeof *window);
    memset(window + length - hop, 0, hop * sizeof *window);
    size_t got = 0;
    while (got < hop && next_sample(wav, window + length - hop + got)) got++;
    return got;
}

/* Scaled, clipped, and rounded to even. */
static int16_t as_int16(float sample) {
    float scaled = sample < -1 ? -32768 : sample * 32768 > 32767 ? 32767 : sample * 32768;
    volatile float shifted = scaled + 0x1.8p23f; /* a float of this size has no fraction */
    return (int16_t)(shifted - 0x1.8p23f);
}

static void print_segment(size_t start, size_t end, double seconds) {
    if ((double)(end - start) * seconds >= SHORTEST)
        printf("%.2f %.2f\n", (double)start * seconds, (double)end * seconds);
}

int main(int argc, char **argv) {
    if (argc != 3) fail("usage", "segments MODEL.btm FILE.wav");
    bt_model *model = load(argv[1]);
    bt_model_info info = {.size = sizeof info};
    bt_tensor_info port = {.size = sizeof port};
    bt_runner *runner; /* it keeps the state, which starts at zero */
    if (bt_model_describe(model, &info) || bt_model_input(model, 0, &port) ||
        bt_runner_create(model, NULL, &runner))
        fail(argv[1], bt_last_error());
    size_t rate = setting(info.recipe, "rate = "), length = setting(info.recipe, "window = ");
    size_t hop = setting(info.recipe, "hop = ");
    if (!rate || !hop || hop > length || strstr(info.recipe, "taper"))
        fail(argv[1],
             "it needs a recipe with rate, window and hop, and no more. Compile it with --preprocess.");

    recording wav = open_wav(argv[2], rate);
    float *window = calloc(length, sizeof *window), probability;
    int16_t *integers = calloc(length, sizeof *integers);
    if (!window || !integers) fail(argv[1], "out of memory");
    bt_buffer input = {window, length * sizeof *window}, output = {&probability, sizeof probability};
    if (port.dtype == BT_INT16) input = (bt_buffer){integers, length * sizeof *integers};
    double seconds = (double)hop / (double)rate;
    size_t done = 0, start = 0, end = 0; /* no segment: end is 0 */
    for (size_t frame = 0, got; (got = advance(window, length, hop, &wav)); frame++) {
        done += got;
        for (size_t i = 0; port.dtype == BT_INT16 && i < length; i++) integers[i] = as_int16(window[i]);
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

    fclose(wav.file);
    free(window);
    free(integers);
    bt_runner_free(runner);
    bt_model_free(model);
    return 0;
}
