/* What the runtime's tests share. Each test is a program that exits with 0 if it passes. */
#ifndef BITTRUE_TEST_H
#define BITTRUE_TEST_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bittrue.h"

extern char test_case[256]; /* what a failure should say about the case at hand */
#define CASE(...) snprintf(test_case, sizeof test_case, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : test_failed(__FILE__, __LINE__, #condition))
#define COUNT(array) (sizeof(array) / sizeof *(array))
_Noreturn void test_failed(const char *file, int line, const char *condition);

/* Seeded, and the same on every platform. */
void random_seed(uint64_t seed);
uint32_t random_bits(void);
int32_t random_in(int32_t low, int32_t high);

bt_buffer read_file(const char *path);
void repair_checksum(uint8_t *artifact, size_t size);

/* Buffers for one run of a model. Each is a block of its own, so a sanitizer sees any overrun. */
typedef struct {
    bt_model_info info;
    bt_buffer *inputs, *outputs, *tensors;
} sample;

/* Inputs are random. With `stored`, inputs and outputs are in their quantized form. */
sample sample_create(const bt_model *model, bool stored);
/* The same, at a runner's present sizes. */
sample sample_for(const bt_runner *runner, bool stored);
void sample_free(sample *s);
bt_status sample_run(sample *s, bt_runner *runner, const bt_run_options *options);
/* Runs on cleared outputs, and returns a hash of them. */
uint64_t sample_hash(sample *s, bt_runner *runner);

/* The same for the start of a stream: two frames, if the model has state. */
uint64_t sample_hash_anew(sample *s, bt_runner *runner);

bt_model *load_model(const char *path);
bt_runner *create_runner(const bt_model *model, size_t threads);
/* Gives each named size the `choice`th of the values that it takes, counting round. */
bt_status resize(bt_runner *runner, const bt_model *model, size_t choice);

/* ---- ../fuzz ---- */

/* Loads any bytes and, if they are accepted and cheap, runs them. Returns whether they ran. */
bool load_and_run(const uint8_t *data, size_t size);
void mutate(uint8_t *artifact, size_t size);

#endif
