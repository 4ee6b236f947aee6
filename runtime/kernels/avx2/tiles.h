/* AVX2's integer products. Each needs all 16 registers, where compilers spill and reorder at a cost of up to
 * a fifth of the speed. So the loops are in assembly, and leave their sums in memory.
 *
 * Bytes go through vpmaddubsw, whose int16 lanes saturate. The tighter the weights' bound, the more products
 * share a lane before it is widened.
 *
 * For int16 inputs, two vectors of int8 weights are PACKED in one, as low + 256 * high. A rounding shift
 * gives `high`. The packed words themselves give the sums of `low` plus 256 times those of `high`, which are
 * taken out once. So half the bytes are read, for one more instruction.
 *
 * Include first: x86/vector256.h and multiply.h. */
#include <stddef.h>

static void arrange_packed(char *panel, size_t bytes) {
    for (char *w = panel; w < panel + bytes; w += VECTOR_BYTES) {
        words low = (words)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)w));
        words high = (words)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)(w + 16)));
        put(w, (vec)(low + (high << 8)));
    }
}

/* What the assembly reads. It counts the rows off as it goes. */
typedef struct {
    bt_windows a;
    const uint32_t *runs_end;
    const void *start, *sums;
    size_t start_pitch, sums_pitch; /* in bytes */
    uintptr_t weights, ahead;       /* this panel's, and the next one's, */
    size_t pace;                    /* of which each turn of the loop fetches this many bytes */
} tile_loop;

static const words ones = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
static const words high_half = {128, 128, 128, 128, 128, 128, 128, 128,
                                128, 128, 128, 128, 128, 128, 128, 128};

/* A run holds a multiple of this many bytes. A turn of the loop takes twice that. */
#define LEAST_RUN(how) ((how) == PAIR || (how) == WORDS ? 4u : 8u)
/* The bytes of a row whose products share a widening. */
#define SHARED(how) ((how) == OCTET ? 16 : (how) == QUAD ? 8 : 0)
/* The bytes of weights for each byte of a row. */
#define SPREAD(how, vectors) ((vectors) * ((how) == PACKED ? 4u : 8u))
#define TALLEST(how, vectors) (SHARED(how) ? 6 / (vectors) : 6)

/* r8 to r13 point at the rows (p), rax is the place in them, and rdx points at the weights. A row has its
 * sums in the registers a and b, and its int16 lanes in c and d. 12 and 13 hold weights or ones, and 14 and
 * 15 products. */
// clang-format off
#define TILE_ASSEMBLY                                                                                        \
    ".macro each rows, do, at=0, w=12\n"                                                                     \
    "  row \\rows, \\do, \\at, \\w, r8,  0, 6,  3, 9\n"                                                      \
    "  row \\rows, \\do, \\at, \\w, r9,  1, 7,  4, 10\n"                                                     \
    "  row \\rows, \\do, \\at, \\w, r10, 2, 8,  5, 11\n"                                                     \
    "  row \\rows, \\do, \\at, \\w, r11, 3, 9,  0, 0\n"                                                      \
    "  row \\rows, \\do, \\at, \\w, r12, 4, 10, 0, 0\n"                                                      \
    "  row \\rows, \\do, \\at, \\w, r13, 5, 11, 0, 0\n"                                                      \
    ".endm\n"                                                                                                \
    ".macro row rows, do, at, w, p, a, b, c, d\n"                                                            \
    "  .if (\\a < \\rows) && %c[wide]\n"                                                                     \
    "    \\do \\at, \\w, \\p, \\a, \\b, \\c, \\d\n"                                                          \
    "  .elseif \\a < \\rows\n"                                                                               \
    "    \\do \\at, \\w, \\p, \\a, 0, \\b, 0\n"                                                              \
    "  .endif\n"                                                                                             \
    ".endm\n"                                                                                                \
    /* An instruction for each vector. On a Zen, this order keeps the multipliers busiest. */                \
    ".macro both op, x0, y0, out0, x1, y1, out1\n"                                                           \
    "  \\op %%ymm\\x0, %%ymm\\y0, %%ymm\\out0\n"                                                             \
    "  .if %c[wide]\n"                                                                                       \
    "    \\op %%ymm\\x1, %%ymm\\y1, %%ymm\\out1\n"                                                           \
    "  .endif\n"                                                                                             \
    ".endm\n"                                                                                                \
    /* What `each` does to a row. */                                                                         \
    ".macro begin at, w, p, a, b, c, d\n"                                                                    \
    "  mov 4*\\a(%%rax), %%\\p\\()d\n"                                                                       \
    "  add %%rdx, %%\\p\n"                                                                                   \
    "  vmovdqu (%%r14), %%ymm\\a\n"                                                                          \
    "  .if %c[wide]\n"                                                                                       \
    "    vmovdqu 32(%%r14), %%ymm\\b\n"                                                                      \
    "  .endif\n"                                                                                             \
    "  .if %c[wide] && %c[packed]\n"                                                                         \
    "    vpslld $8, %%ymm\\b, %%ymm15\n"                                                                     \
    "    vpaddd %%ymm15, %%ymm\\a, %%ymm\\a\n"                                                               \
    "  .endif\n"                                                                                             \
    "  add %%rcx, %%r14\n"                                                                                   \
    ".endm\n"                                                                                                \
    ".macro first at, w, p, a, b, c, d\n"                                                                    \
    "  vbroadcastss \\at(%%\\p,%%rax), %%ymm15\n"                                                            \
    "  both vpmaddubsw, 12, 15, \\c, 13, 15, \\d\n"                                                          \
    ".endm\n"                                                                                                \
    ".macro next at, w, p, a, b, c, d\n"                                                                     \
    "  first \\at, 0, \\p, 0, 0, 14, 15\n"                                                                   \
    "  both vpaddw, 14, \\c, \\c, 15, \\d, \\d\n"                                                            \
    ".endm\n"                                                                                                \
    ".macro widen at, w, p, a, b, c, d\n"                                                                    \
    "  .if %c[wide] && %c[pair]\n"                                                                           \
    "    vpmaddwd %[ones], %%ymm\\c, %%ymm\\c\n"                                                             \
    "    vpmaddwd %[ones], %%ymm\\d, %%ymm\\d\n"                                                             \
    "  .else\n"                                                                                              \
    "    both vpmaddwd, 13, \\c, \\c, 13, \\d, \\d\n"                                                        \
    "  .endif\n"                                                                                             \
    "  both vpaddd, \\c, \\a, \\a, \\d, \\b, \\b\n"                                                          \
    ".endm\n"                                                                                                \
    ".macro whole at, w, p, a, b, c, d\n"                                                                    \
    "  .if %c[pair]\n"                                                                                       \
    "    first \\at, 0, \\p, 0, 0, 14, 15\n"                                                                 \
    "    widen 0, 0, 0, \\a, \\b, 14, 15\n"                                                                  \
    "  .else\n"                                                                                              \
    "    vbroadcastss \\at(%%\\p,%%rax), %%ymm15\n"                                                          \
    "    both vpmaddwd, \\w, 15, 14, 13, 15, 15\n"                                                           \
    "    both vpaddd, 14, \\a, \\a, 15, \\b, \\b\n"                                                          \
    "  .endif\n"                                                                                             \
    ".endm\n"                                                                                                \
    ".macro finish at, w, p, a, b, c, d\n"                                                                   \
    "  .if %c[wide] && %c[packed]\n"                                                                         \
    "    vpslld $8, %%ymm\\b, %%ymm15\n"                                                                     \
    "    vpsubd %%ymm15, %%ymm\\a, %%ymm\\a\n"                                                               \
    "  .endif\n"                                                                                             \
    "  vmovdqu %%ymm\\a, (%%r15)\n"                                                                          \
    "  .if %c[wide]\n"                                                                                       \
    "    vmovdqu %%ymm\\b, 32(%%r15)\n"                                                                      \
    "  .endif\n"                                                                                             \
    "  add %c[sums_pitch](%%rdi), %%r15\n"                                                                   \
    ".endm\n"                                                                                                \
    /* Four bytes of each row. In a PACKED panel of one vector, `high` is for the second four. */            \
    ".macro quartet rows, at, bytes\n"                                                                       \
    "  .if %c[packed] == 0\n"                                                                                \
    "    vmovdqu \\at*%c[spread](%%rdx), %%ymm12\n"                                                          \
    "    .if %c[wide]\n"                                                                                     \
    "      vmovdqu \\at*%c[spread]+32(%%rdx), %%ymm13\n"                                                     \
    "    .endif\n"                                                                                           \
    "  .elseif %c[wide] || ((\\at & 4) == 0)\n"                                                              \
    "    vmovdqu \\at*%c[spread](%%rdx), %%ymm12\n"                                                          \
    "    vpmulhrsw %[high_half], %%ymm12, %%ymm13\n"                                                         \
    "    .if %c[wide] == 0\n"                                                                                \
    "      vpsllw $8, %%ymm13, %%ymm14\n"                                                                    \
    "      vpsubw %%ymm14, %%ymm12, %%ymm12\n"                                                               \
    "    .endif\n"                                                                                           \
    "  .endif\n"                                                                                             \
    "  .if %c[packed] && (%c[wide] == 0) && (\\at & 4)\n"                                                    \
    "    each \\rows, whole, \\at, 13\n"                                                                     \
    "  .elseif %c[shared] == 0\n"                                                                            \
    "    each \\rows, whole, \\at\n"                                                                         \
    "  .elseif (\\at & (%c[shared]-1)) == 0\n"                                                               \
    "    each \\rows, first, \\at\n"                                                                         \
    "  .else\n"                                                                                              \
    "    each \\rows, next, \\at\n"                                                                          \
    "    .if (\\at+4 == %c[shared]) || (\\at+4 == \\bytes)\n"                                                \
    "      .if %c[wide]\n"                                                                                   \
    "        vmovdqa %[ones], %%ymm13\n"                                                                     \
    "      .endif\n"                                                                                         \
    "      each \\rows, widen\n"                                                                             \
    "    .endif\n"                                                                                           \
    "  .endif\n"                                                                                             \
    ".endm\n"                                                                                                \
    ".macro part rows, bytes\n"                                                                              \
    "  .irp at, 0, 4, 8, 12\n"                                                                               \
    "    .if \\at < \\bytes\n"                                                                               \
    "      quartet \\rows, \\at, \\bytes\n"                                                                  \
    "    .endif\n"                                                                                           \
    "  .endr\n"                                                                                              \
    "  add $\\bytes*%c[spread], %%rdx\n"                                                                     \
    ".endm\n"                                                                                                \
    /* Tiles of this many rows, for as long as that many are left. */                                        \
    ".macro tiles rows\n"                                                                                    \
    "  jmp 6f\n"                                                                                             \
    "1:\n"                                                                                                   \
    "  mov %c[rows](%%rdi), %%rax\n"                                                                         \
    "  mov %c[data](%%rdi), %%rdx\n"                                                                         \
    "  mov %c[start_pitch](%%rdi), %%rcx\n"                                                                  \
    "  each \\rows, begin\n"                                                                                 \
    "  addq $4*\\rows, %c[rows](%%rdi)\n"                                                                    \
    "  subq $\\rows, %c[row_count](%%rdi)\n"                                                                 \
    "  mov %c[weights](%%rdi), %%rdx\n"                                                                      \
    "  mov %c[runs](%%rdi), %%rbx\n"                                                                         \
    "2:\n"                                                                                                   \
    "  mov (%%rbx), %%eax\n"                                                                                 \
    "  mov %c[run_bytes](%%rdi), %%rcx\n"                                                                    \
    "  lea -%c[step](%%rax,%%rcx), %%rcx\n"                                                                  \
    "  cmp %%rcx, %%rax\n"                                                                                   \
    "  jae 4f\n"                                                                                             \
    "3:\n"                                                                                                   \
    "  .if \\rows > 1\n" \
    "    prefetcht1 (%%rsi)\n" \
    "  .endif\n"                                                                                 \
    "  .if (\\rows > 1) && ((%c[step]*%c[spread] > 64) || (\\rows < 6))\n"                                                                       \
    "    prefetcht1 64(%%rsi)\n"                                                                             \
    "  .endif\n"                                                                                             \
    "  add %c[pace](%%rdi), %%rsi\n"                                                                         \
    "  part \\rows, (2*%c[step])\n"                                                                          \
    "  add $2*%c[step], %%rax\n"                                                                             \
    "  cmp %%rcx, %%rax\n"                                                                                   \
    "  jb 3b\n"                                                                                              \
    "  ja 5f\n"                                                                                              \
    "4:\n"                                                                                                   \
    "  part \\rows, %c[step]\n"                                                                              \
    "5:\n"                                                                                                   \
    "  add $4, %%rbx\n"                                                                                      \
    "  cmp %c[runs_end](%%rdi), %%rbx\n"                                                                     \
    "  jne 2b\n"                                                                                             \
    "  each \\rows, finish\n"                                                                                \
    "6:\n"                                                                                                   \
    "  cmpq $\\rows, %c[row_count](%%rdi)\n"                                                                 \
    "  jae 1b\n"                                                                                             \
    ".endm\n"                                                                                                \
    "vmovdqa %[ones], %%ymm13\n"                                                                             \
    "mov %c[start](%%rdi), %%r14\n"                                                                          \
    "mov %c[sums](%%rdi), %%r15\n"                                                                           \
    "mov %c[ahead](%%rdi), %%rsi\n"                                                                          \
    ".if %c[tallest] == 6\n"                                                                                 \
    "  tiles 6\n"                                                                                            \
    ".endif\n"                                                                                               \
    "tiles 3\n"                                                                                              \
    "tiles 2\n"                                                                                              \
    "tiles 1\n"                                                                                              \
    ".irp name, each, row, both, begin, first, next, widen, whole, finish, quartet, part, tiles\n"           \
    "  .purgem \\name\n"                                                                                     \
    ".endr\n"

#define FIELD(name, path) [name] "i"(offsetof(tile_loop, path))
#define SUM_TILES(how, vectors, loop)                                                                        \
    __asm__ volatile(TILE_ASSEMBLY :: "D"(loop), [ones] "m"(ones), [high_half] "m"(high_half),               \
        [wide] "i"((vectors) == 2), [pair] "i"((how) == PAIR), [packed] "i"((how) == PACKED),                \
        [step] "i"(LEAST_RUN(how)), [shared] "i"(SHARED(how)), [spread] "i"(SPREAD(how, vectors)),           \
        [tallest] "i"(TALLEST(how, vectors)), FIELD(data, a.data), FIELD(rows, a.rows), FIELD(runs, a.runs), \
        FIELD(row_count, a.row_count), FIELD(run_bytes, a.run_bytes), FIELD(runs_end, runs_end),             \
        FIELD(weights, weights), FIELD(start, start), FIELD(sums, sums), FIELD(start_pitch, start_pitch),    \
        FIELD(sums_pitch, sums_pitch), FIELD(ahead, ahead), FIELD(pace, pace)                                \
        : "rax", "rbx", "rcx", "rdx", "rsi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",   \
          "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", \
          "xmm13", "xmm14", "xmm15", "cc", "memory")
// clang-format on

/* A panel at a time. The next one's weights are fetched at a pace that ends with this one. The arguments are
 * read singly, as a wider load would wait for the caller's stores to end. */
BT_INLINE void sum_panels(method how, void (*const sum_tiles[2])(tile_loop *),
                          const volatile bt_gemm_args *g) {
    size_t width = g->width, rows = g->a.row_count, bytes = g->a.run_count * g->a.run_bytes;
    uint32_t count = (uint32_t)bt_divide_up(rows, TALLEST(how, 2)),
             turn = 2 * LEAST_RUN(how) * SPREAD(how, 2);
    tile_loop loop;
    loop.a.data = g->a.data;
    loop.a.runs = g->a.runs;
    loop.a.run_bytes = g->a.run_bytes;
    loop.runs_end = g->a.runs + g->a.run_count;
    loop.start_pitch = g->start_pitch * sizeof(int32_t);
    loop.sums_pitch = width * sizeof(int32_t);
    loop.pace = count > 1 ? (turn - 1) / count + 1 : turn;
    loop.ahead = (uintptr_t)g->weights;
    for (size_t c = 0; c < width; c += 2 * LANES) {
        size_t vectors = width - c > LANES ? 2 : 1;
        loop.a.rows = g->a.rows;
        loop.a.row_count = rows;
        loop.start = (const int32_t *)g->start + c;
        loop.sums = (int32_t *)g->sums + c;
        loop.weights = loop.ahead;
        loop.ahead += bytes * SPREAD(how, vectors);
        sum_tiles[vectors - 1](&loop);
    }
    _mm256_zeroupper();
}

/* One row by four PACKED panels, which share each load of it. A recurrent layer's steps are all like this. */
BT_NOINLINE void packed_row(const bt_gemm_args *g) {
    enum { PANELS = BT_MAX_CHANNELS / (2 * LANES) };
    const char *x = g->a.data + g->a.rows[0] + g->a.runs[0], *end = x + g->a.run_bytes, *w = g->weights;
    size_t panel = g->a.run_bytes * SPREAD(PACKED, 2);
    vec sums[2 * PANELS] = {0}, half = (vec)high_half;
    for (; x != end; x += 8, w += BT_CACHE_LINE) {
        vec pairs[2] = {broadcast(x), broadcast(x + 4)};
        UNROLLED for (size_t k = 0; k < 2 * PANELS; k++) {
            vec both = get(w + k / 2 * panel + k % 2 * VECTOR_BYTES), *two = sums + k / 2 * 2;
            PIN(both);
            vec high = _mm256_madd_epi16(pairs[k % 2], _mm256_mulhrs_epi16(both, half));
            both = _mm256_madd_epi16(pairs[k % 2], both);
            __asm__ volatile("vpaddd %2, %0, %0\nvpaddd %3, %1, %1"
                             : "+&x"(two[0]), "+x"(two[1])
                             : "x"(both), "x"(high));
        }
    }
    pin_all(sums, 2 * PANELS);
    UNROLLED for (size_t i = 0; i < 2 * PANELS; i++) {
        doublewords sum = (doublewords)sums[i] + (doublewords)get((const int32_t *)g->start + i * LANES);
        put((int32_t *)g->sums + i * LANES, (vec)(i % 2 ? sum : sum - ((doublewords)sums[i + 1] << 8)));
    }
}

#define INTEGER_PRODUCT(name, how)                                                                           \
    static __attribute__((noinline)) void name##_8(tile_loop *loop) { SUM_TILES(how, 1, loop); }             \
    static __attribute__((noinline)) void name##_16(tile_loop *loop) { SUM_TILES(how, 2, loop); }            \
    static void name(const bt_gemm_args *g) {                                                                \
        sum_panels(how, (void (*const[])(tile_loop *)){name##_8, name##_16}, g);                             \
    }

INTEGER_PRODUCT(gemm_octet, OCTET)
INTEGER_PRODUCT(gemm_quad, QUAD)
INTEGER_PRODUCT(gemm_pair, PAIR)
INTEGER_PRODUCT(gemm_i16, WORDS)
INTEGER_PRODUCT(packed_tiles, PACKED)

static void gemm_packed(const bt_gemm_args *g) {
    (g->a.row_count == 1 && g->a.run_count == 1 && g->width == BT_MAX_CHANNELS ? packed_row
                                                                               : packed_tiles)(g);
}
