/* A plugin for qemu-aarch64 7.2. At exit it writes "count hex-code function" for each block to $BLOCKS. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Debian ships no qemu-plugin.h. */
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, void *));
void qemu_plugin_register_atexit_cb(uint64_t, void (*)(uint64_t, void *), void *);
void qemu_plugin_register_vcpu_tb_exec_inline(void *, int, void *, uint64_t);
size_t qemu_plugin_tb_n_insns(const void *);
void *qemu_plugin_tb_get_insn(const void *, size_t);
const void *qemu_plugin_insn_data(const void *);
const char *qemu_plugin_insn_symbol(const void *);
enum { INLINE_ADD = 0 };

int qemu_plugin_version = 1;

static struct block {
    struct block *next;
    const char *function;
    uint64_t count;
    size_t size;
    uint8_t code[];
} * blocks;

static void translated(uint64_t id, void *tb) {
    size_t n = qemu_plugin_tb_n_insns(tb);
    struct block *b = malloc(sizeof *b + 4 * n);
    const char *function = qemu_plugin_insn_symbol(qemu_plugin_tb_get_insn(tb, 0));
    *b = (struct block){.next = blocks, .function = function ? function : "?", .size = 4 * n};
    for (size_t i = 0; i < n; i++)
        memcpy(b->code + 4 * i, qemu_plugin_insn_data(qemu_plugin_tb_get_insn(tb, i)), 4);
    blocks = b;
    qemu_plugin_register_vcpu_tb_exec_inline(tb, INLINE_ADD, &b->count, 1);
}

static void finished(uint64_t id, void *unused) {
    FILE *file = fopen(getenv("BLOCKS"), "w");
    for (struct block *b = blocks; b; b = b->next) {
        fprintf(file, "%llu ", (unsigned long long)b->count);
        for (size_t i = 0; i < b->size; i++) fprintf(file, "%02x", b->code[i]);
        fprintf(file, " %s\n", b->function);
    }
    fclose(file);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    qemu_plugin_register_atexit_cb(id, finished, NULL);
    return 0;
}
