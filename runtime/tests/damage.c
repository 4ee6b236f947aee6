/* damage ARTIFACT...: every cut and every changed byte is refused with a message. */
#include "test.h"

static bt_status refusal(const uint8_t *data, size_t size) {
    uint8_t *exact = memcpy(malloc(size + !size), data, size); /* so that a sanitizer knows where it ends */
    bt_model *model = NULL;
    bt_model_describe(NULL, NULL); /* leaves a message that the load must replace */
    char earlier[64];
    snprintf(earlier, sizeof earlier, "%s", bt_last_error());
    bt_status status = bt_model_load(exact, size, NULL, &model);
    CHECK(status == BT_ERROR_ARTIFACT || status == BT_ERROR_VERSION);
    CHECK(!model && *bt_last_error() && strncmp(bt_last_error(), earlier, sizeof earlier - 1));
    free(exact);
    return status;
}

static void damage(const char *path) {
    bt_model_free(load_model(path));
    bt_buffer file = read_file(path);
    uint8_t *data = realloc(file.data, file.bytes + 1);
    for (size_t i = 0; i < file.bytes; i++) {
        CASE("cut to %zu bytes", i);
        CHECK(refusal(data, i) == BT_ERROR_ARTIFACT);
        /* The checksum does not cover the first bytes, so they get every value. */
        uint8_t original = data[i];
        for (int n = 0; n < (i < 32 ? 255 : 2); n++) {
            data[i] = original ^ (uint8_t)(i < 32 ? n + 1 : n ? random_in(1, 255) : 1 << i % 8);
            CASE("byte %zu changed from %d to %d", i, original, data[i]);
            bool known_version = i == 8 && data[i] && data[i] <= BT_FORMAT_VERSION;
            if (!known_version) refusal(data, file.bytes);
        }
        data[i] = original;
    }
    CASE("a byte added");
    data[file.bytes] = 0;
    refusal(data, file.bytes + 1);

    CASE("the next format version");
    data[8] = BT_FORMAT_VERSION + 1;
    CHECK(refusal(data, file.bytes) == BT_ERROR_VERSION && strstr(bt_last_error(), "version"));
    free(data);
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    for (int i = 1; i < argc; i++) damage(argv[i]);
    return 0;
}
