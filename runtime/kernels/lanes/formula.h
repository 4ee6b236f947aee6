/* Runs a formula on one accumulator after another. A value goes to memory only if a later step needs it, and
 * each instruction does enough work to hide the jump to it. See kernels.h. */
enum { HELD = MAP_VECTORS * LANES };

#define EACH_HELD UNROLLED for (size_t v = 0; v < MAP_VECTORS; v++)

/* It is the rare store that needs care. */
BT_NOINLINE void store_with_care(const floats *x, const bt_operand *o, char *out) {
    bt_block block = {.data = out,
                      .rows = 1,
                      .width = HELD,
                      .step = 1,
                      .dtype = BT_UINT8,
                      .scale = o->scale,
                      .zero_point = o->zero_point};
    store(&block, (const float *)x, HELD);
}

BT_INLINE void quantize_words(floats *x, float scale, int32_t zero_point, char *out) {
    floats low = every((float)(INT16_MIN - zero_point)), high = every((float)(INT16_MAX - zero_point));
    EACH_HELD x[v] = encodable(x[v] / scale, low, high);
    UNROLLED for (size_t v = 0; v < MAP_VECTORS; v += 2)
        put_words(x + v, zero_point, out + 2 * LANES * v, 2 * LANES);
}

/* As `apply` for an accumulator. The two common series go four vectors at a time, and it would go one. */
BT_NOINLINE void apply_to_held(bt_function function, const floats *a, const float *b, const float *c,
                               floats *out) {
    if (function != BT_ERF && function != BT_TANH) {
        apply(function, (const float *)a, b, c, (float *)out, HELD);
        return;
    }
    for (size_t v = 0; v < MAP_VECTORS; v += 4) {
        __asm__("" : "+r"(v)); /* or the loop is unrolled, for kilobytes */
        floats x[4];
        EACH_OF_FOUR x[i] = a[v + i];
        if (function == BT_ERF) erf_of_four(x);
        if (function == BT_TANH) tanh_of_four(x);
        EACH_OF_FOUR write_floats(out + v + i, x[i]);
    }
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpedantic" /* each instruction has its own jump, which predicts far better  \
                                             */

/* The last accumulator overlaps the one before. */
static void formula(const bt_instruction *first, const bt_operand *operands, size_t n, size_t period) {
#define LABEL(opcode) &&do_##opcode,
    static const void *const labels[] = {BT_OPCODES(LABEL)};
#undef LABEL
#define NEXT                                                                                                 \
    o = &operands[(++now)->operand];                                                                         \
    p = o->data + cursors[o->cursor];                                                                        \
    goto *labels[now->opcode];
#define FLOATS read_floats(p + v * sizeof(floats))
#define BYTES (steps_at(BT_UINT8, p + LANES * v, o->zero_point) * o->scale)
#define EACH_BECOMES(opcode, value)                                                                          \
    do_##opcode : EACH_HELD x[v] = value;                                                                    \
    NEXT

    floats x[MAP_VECTORS], spare[2][MAP_VECTORS];
    const float *third = (const float *)spare;
    size_t at = 0, phase = 0, advance = HELD % period, cursors[BT_CURSORS] = {0};
    const bt_instruction *now = first;
    const bt_operand *o = &operands[now->operand];
    char *p = o->data;
    EACH_HELD x[v] = every(0);
    goto *labels[now->opcode];

    /* clang-format off */
    EACH_BECOMES(BT_LOAD_FLOATS, FLOATS)
    EACH_BECOMES(BT_LOAD_BYTES, BYTES)
    EACH_BECOMES(BT_LOAD_WORDS, steps_at(BT_INT16, p + 2 * LANES * v, o->zero_point) * o->scale)
    EACH_BECOMES(BT_PLUS, x[v] + FLOATS)
    EACH_BECOMES(BT_PLUS_BYTES, x[v] + BYTES)
    EACH_BECOMES(BT_MINUS, x[v] - FLOATS)
    EACH_BECOMES(BT_SUBTRACT_FROM, FLOATS - x[v])
    EACH_BECOMES(BT_TIMES, x[v] * FLOATS)
    EACH_BECOMES(BT_TIMES_BYTES, x[v] * BYTES)
    EACH_BECOMES(BT_OVER, x[v] / FLOATS)
    EACH_BECOMES(BT_DIVIDE_INTO, FLOATS / x[v])
    EACH_BECOMES(BT_AT_MOST, at_most(x[v], FLOATS))
    EACH_BECOMES(BT_AT_LEAST, at_least(x[v], FLOATS))
    EACH_BECOMES(BT_LEAKED, leaked(x[v], FLOATS))
do_BT_SAVE:
    EACH_HELD write_floats(p + v * sizeof(floats), x[v]);
    NEXT
do_BT_EXPONENTIAL:
    UNROLLED for (size_t v = 0; v < MAP_VECTORS; v += 4) exp_of_four(x + v);
    NEXT
do_BT_LOGISTIC:
    UNROLLED for (size_t v = 0; v < MAP_VECTORS; v += 4) sigmoid_of_four(x + v);
    NEXT
do_BT_SWISHED:
    UNROLLED for (size_t v = 0; v < MAP_VECTORS; v += 4) {
        floats slopes[4];
        EACH_OF_FOUR slopes[i] = read_floats(p + (v + i) * sizeof(floats));
        four_with_gain(BT_SWISH, false, x + v, slopes, 4);
    }
    NEXT
do_BT_THIRD:
    third = (const float *)p;
    NEXT
do_BT_APPLY:
    EACH_HELD write_floats(&spare[0][v], x[v]);
    apply_to_held((bt_function)now->function, spare[0], (const float *)p, third, spare[1]);
    EACH_HELD x[v] = read_floats(&spare[1][v]);
    NEXT
do_BT_STORE_FLOATS:
    EACH_HELD write_floats(p + v * sizeof(floats), canonicals(x[v]));
    goto stored;
do_BT_STORE_WORDS:
    quantize_words(x, o->scale, o->zero_point, p);
    goto stored;
do_BT_STORE_BYTES:
    if (o->scale == 1 ? !quantize_bytes(false, x, 1, o->zero_point, p)
                      : !quantize_bytes(true, x, o->scale, o->zero_point, p)) {
        EACH_HELD write_floats(&spare[0][v], x[v]);
        store_with_care(spare[0], o, p);
    }
    /* clang-format on */
stored:
    at += HELD;
    phase += advance;
    phase -= phase >= period ? period : 0;
    if (at + HELD > n) {
        if (at == n) return;
        at = n - HELD;
        phase = at % period;
    }
    cursors[BT_PERIODIC] = 4 * phase;
    cursors[BT_BYTES] = at;
    cursors[BT_WORDS] = 2 * at;
    cursors[BT_FLOATS] = 4 * at;
    EACH_HELD x[v] = every(0); /* or it would be kept across the call above */
    now = first;
    o = &operands[now->operand];
    p = o->data + cursors[o->cursor];
    goto *labels[now->opcode];
#undef NEXT
#undef FLOATS
#undef BYTES
#undef EACH_BECOMES
}

#pragma GCC diagnostic pop
