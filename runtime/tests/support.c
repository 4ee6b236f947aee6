#include "test.h"

char test_case[256];

void test_failed(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: failed: %s\n  case: %s\n  last error: %s\n", file, line, condition, test_case,
            bt_last_error());
    abort();
}

static uint64_t random_state;

void random_seed(uint64_t seed) { random_state = seed; }

uint32_t random_bits(void) { /* SplitMix64 */
    uint64_t z = random_state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (uint32_t)(z >> 32);
}

int32_t random_in(int32_t low, int32_t high) {
    return (int32_t)(low + random_bits() % ((int64_t)high - low + 1));
}

bt_buffer read_file(const char *path) {
    CASE("%s", path);
    FILE *file = fopen(path, "rb");
    CHECK(file && !fseek(file, 0, SEEK_END));
    bt_buffer content = {.data = malloc((size_t)ftell(file)), .bytes = (size_t)ftell(file)};
    rewind(file);
    CHECK(fread(content.data, content.bytes, 1, file) == 1);
    fclose(file);
    return content;
}

/* Sets the header's size and checksum, as docs/spec/format.md has them. */
__attribute__((no_sanitize("address", "undefined"))) void repair_checksum(uint8_t *artifact, size_t size) {
    static uint32_t table[256];
    for (uint32_t n = 0; !table[255]; n++) {
        table[n] = n;
        for (int bit = 0; bit < 8; bit++) table[n] = table[n] >> 1 ^ (table[n] & 1 ? 0xedb88320 : 0);
    }
    if (size < 20) return;
    uint32_t crc = UINT32_MAX;
    uint32_t length = (uint32_t)size;
    memcpy(artifact + 16, &length, 4);
    for (size_t i = 16; i < size; i++) crc = table[(crc ^ artifact[i]) & 255] ^ crc >> 8;
    crc = ~crc;
    memcpy(artifact + 12, &crc, 4);
}

static const bt_model *plan_of(const bt_runner *runner) {
    bt_runner_info info = {.size = sizeof info};
    CHECK(!bt_runner_describe(runner, &info));
    return info.plan;
}

typedef bt_status describer(const bt_runner *, size_t, bt_tensor_info *);

static bt_status describe_tensor(const bt_runner *runner, size_t index, bt_tensor_info *info) {
    return bt_model_tensor(plan_of(runner), index, info);
}

static bt_buffer *buffers(const bt_runner *runner, describer *describe, size_t count, bool stored) {
    bt_buffer *list = calloc(count + 1, sizeof *list);
    for (size_t i = 0; i < count; i++) {
        bt_tensor_info info = {.size = sizeof info};
        CHECK(!describe(runner, i, &info) && strlen(info.name) < SIZE_MAX && info.rank <= BT_MAX_RANK);
        size_t bytes = stored ? info.stored_bytes : info.bytes;
        list[i] = (bt_buffer){.data = malloc(bytes), .bytes = bytes};
        CHECK(list[i].data);
        if (describe != bt_runner_input) continue;
        if ((stored ? info.stored_dtype : info.dtype) == BT_FLOAT32)
            for (size_t k = 0; k < bytes / 4; k++)
                ((float *)list[i].data)[k] = (float)random_in(-999, 999) / 333;
        else if (info.dtype == BT_INT32) /* indices, which are mostly in range */
            for (size_t k = 0; k < bytes / 4; k++) ((int32_t *)list[i].data)[k] = random_in(-5, 4);
        else if (info.dtype == BT_INT64) /* and lengths */
            for (size_t k = 0; k < bytes / 8; k++) ((int64_t *)list[i].data)[k] = random_in(0, 4);
        else
            for (size_t k = 0; k < bytes; k++) ((uint8_t *)list[i].data)[k] = (uint8_t)random_bits();
    }
    return list;
}

sample sample_for(const bt_runner *runner, bool stored) {
    sample s = {.info.size = sizeof s.info};
    CHECK(!bt_model_describe(plan_of(runner), &s.info));
    s.inputs = buffers(runner, bt_runner_input, s.info.inputs, stored);
    s.outputs = buffers(runner, bt_runner_output, s.info.outputs, stored);
    s.tensors = buffers(runner, describe_tensor, s.info.tensors, true);
    return s;
}

sample sample_create(const bt_model *model, bool stored) {
    bt_runner *runner = create_runner(model, 1);
    sample s = sample_for(runner, stored);
    bt_runner_free(runner);
    return s;
}

static void free_buffers(bt_buffer *list) {
    for (bt_buffer *buffer = list; buffer->data; buffer++) free(buffer->data);
    free(list);
}

void sample_free(sample *s) {
    free_buffers(s->inputs);
    free_buffers(s->outputs);
    free_buffers(s->tensors);
}

bt_status sample_run(sample *s, bt_runner *runner, const bt_run_options *options) {
    return bt_run(runner, s->inputs, s->info.inputs, s->outputs, s->info.outputs, options);
}

uint64_t sample_hash(sample *s, bt_runner *runner) {
    for (bt_buffer *out = s->outputs; out->data; out++) memset(out->data, 0, out->bytes);
    CHECK(!sample_run(s, runner, NULL));
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
    for (bt_buffer *out = s->outputs; out->data; out++)
        for (size_t i = 0; i < out->bytes; i++) hash = (hash ^ ((uint8_t *)out->data)[i]) * 0x100000001b3;
    return hash;
}

uint64_t sample_hash_anew(sample *s, bt_runner *runner) {
    CHECK(!bt_runner_reset(runner));
    if (s->info.states) sample_hash(s, runner);
    return sample_hash(s, runner);
}

bt_status resize(bt_runner *runner, const bt_model *model, size_t choice) {
    bt_status status = BT_OK;
    bt_dim_info dim = {.size = sizeof dim};
    for (size_t i = 0; !status && !bt_model_dim(model, i, &dim); i++) {
        size_t size = dim.padded ? 1 + choice % dim.values[dim.count - 1] : dim.values[choice % dim.count];
        status = bt_runner_resize(runner, dim.name, size);
    }
    return status;
}

bt_model *load_model(const char *path) {
    bt_buffer file = read_file(path);
    bt_model *model;
    CHECK(!bt_model_load(file.data, file.bytes, NULL, &model));
    free(file.data);
    return model;
}

bt_runner *create_runner(const bt_model *model, size_t threads) {
    bt_runner *runner;
    CHECK(!bt_runner_create(
        model, &(bt_runner_options){.size = sizeof(bt_runner_options), .threads = threads}, &runner));
    return runner;
}
