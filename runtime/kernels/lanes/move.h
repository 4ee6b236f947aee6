/* Moves between any two layouts. Wider vectors would gain nothing, so a whole architecture shares this one.
 *
 * Define first:
 *     bytes16                     a vector of that many
 *     zip(element, high, a, b)    interleaves the low or the high halves of two
 *     pick(x, places)             the bytes at those places, and 0 for the place 128 */

/* ---- Runs of neighbouring bytes ---- */

/* Each run is one or two moves of `part` bytes, which overlap. */
BT_INLINE void move_short(size_t part, bool twice, char *out, const char *in, bt_move_axis a, size_t bytes) {
    _Pragma("GCC unroll 4") for (ptrdiff_t i = 0; i < (ptrdiff_t)a.size; i++) {
        memcpy(out + i * a.out, in + i * a.in, part);
        if (twice) memcpy(out + i * a.out + bytes - part, in + i * a.in + bytes - part, part);
    }
}

BT_NOINLINE void move_runs(char *out, const char *in, bt_move_axis a, size_t bytes) {
#define PARTS(part)                                                                                          \
    if (bytes == part) move_short(part, false, out, in, a, bytes);                                           \
    if (bytes > part && bytes < 2 * part) move_short(part, true, out, in, a, bytes);
    PARTS(1)
    PARTS(2)
    PARTS(4)
    PARTS(8)
    PARTS(16)
    PARTS(32)
#undef PARTS
    if (bytes < 64) return;
    for (ptrdiff_t i = 0; i < (ptrdiff_t)a.size; i++) {
        char *to = out + i * a.out;
        const char *from = in + i * a.in;
        if (bytes > 1024) {
            memcpy(to, from, bytes);
            continue;
        }
        for (size_t at = 0; at + 64 < bytes; at += 64) {
            memcpy(to + at, from + at, 64);
            __asm__(""); /* or the loop becomes a call */
        }
        memcpy(to + bytes - 64, from + bytes - 64, 64);
    }
}

/* ---- Transpositions: `across` is contiguous in the output, and `down` in the input ---- */

/* A square of 16 bytes a side. Each round of zips rotates the bits of an element's index by one. */
BT_INLINE void zip_square(size_t element, char *out, ptrdiff_t pitch, const char *in, ptrdiff_t step) {
    size_t side = 16 / element;
    size_t rounds = element == 4 ? 2 : 5 - element;
    bytes16 x[16], y[16];
    UNROLLED for (size_t i = 0; i < side; i++) memcpy(&x[i], in + (ptrdiff_t)i * step, 16);
    UNROLLED for (size_t round = 0; round < rounds; round++) {
        UNROLLED for (size_t i = 0; i < side; i++) y[i] = zip(element, i % 2, x[i / 2], x[(side + i) / 2]);
        UNROLLED for (size_t i = 0; i < side; i++) x[i] = y[i];
    }
    UNROLLED for (size_t i = 0; i < side; i++) memcpy(out + (ptrdiff_t)i * pitch, &x[i], 16);
}

/* The last square of a side overlaps the one before. */
BT_INLINE void turn_squares(size_t element, char *out, const char *in, bt_move_axis down,
                            bt_move_axis across) {
    size_t side = 16 / element;
    for (size_t column = 0; column < across.size; column += side)
        for (size_t row = 0; row < down.size; row += side) {
            ptrdiff_t i = (ptrdiff_t)bt_min(row, down.size - side),
                      j = (ptrdiff_t)bt_min(column, across.size - side);
            zip_square(element, out + i * down.out + j * across.out, down.out,
                       in + i * down.in + j * across.in, across.in);
        }
}

enum { FEW = 4 }; /* planes */

/* Where vector `to` of the result has each of its bytes in vector `from`, or 128 if it is elsewhere. */
BT_INLINE bytes16 places(size_t element, bool joining, size_t planes, size_t to, size_t from) {
    uint8_t found[16];
    UNROLLED for (size_t i = 0; i < 16; i++) {
        size_t index = (16 * to + i) / element; /* among the pixels' elements, if it is joining them */
        size_t at =
            joining ? index % planes * 16 + index / planes * element : (i / element * planes + to) * element;
        found[i] = (uint8_t)(at / 16 == from ? at % 16 + i % element : 128);
    }
    bytes16 x;
    memcpy(&x, found, sizeof x);
    return x;
}

/* Between a few planes of so many bytes, and their pixels. The last vectors overlap those before them. */
BT_INLINE void regroup(size_t element, bool joining, size_t planes, ptrdiff_t plane, char *out,
                       const char *in, size_t bytes) {
    bytes16 picks[FEW * FEW];
    UNROLLED for (size_t i = 0; i < planes * planes; i++) picks[i] =
        places(element, joining, planes, i / planes, i % planes);
    for (size_t next = 0; next < bytes; next += 16) {
        ptrdiff_t at = (ptrdiff_t)bt_min(next, bytes - 16), count = (ptrdiff_t)planes;
        bytes16 x[FEW];
        UNROLLED for (ptrdiff_t k = 0; k < count; k++)
            memcpy(&x[k], in + (joining ? at + k * plane : count * at + 16 * k), 16);
        UNROLLED for (ptrdiff_t k = 0; k < count; k++) {
            bytes16 y = pick(x[0], picks[k * count]);
            UNROLLED for (ptrdiff_t i = 1; i < count; i++) y |= pick(x[i], picks[k * count + i]);
            if (planes == 2 && joining) y = zip(element, k, x[0], x[1]);
            memcpy(out + (joining ? count * at + 16 * k : at + k * plane), &y, 16);
        }
    }
}

BT_INLINE bool turn_as(size_t element, char *out, const char *in, bt_move_axis down, bt_move_axis across) {
    if (down.size * element >= 16 && across.size * element >= 16) {
        turn_squares(element, out, in, down, across);
        return true;
    }
#define PLANES(count)                                                                                        \
    if (count * element < 16 && across.size == count && down.out == (ptrdiff_t)(count * element) &&          \
        down.size * element >= 16)                                                                           \
        return regroup(element, true, count, across.in, out, in, down.size * element), true;                 \
    if (count * element < 16 && down.size == count && across.in == (ptrdiff_t)(count * element) &&           \
        across.size * element >= 16)                                                                         \
        return regroup(element, false, count, down.out, out, in, across.size * element), true;
    PLANES(2)
    PLANES(3)
    PLANES(FEW)
#undef PLANES
    return false;
}

/* False, with nothing done, if no vectors suit. */
BT_NOINLINE bool turn(size_t element, char *out, const char *in, bt_move_axis down, bt_move_axis across) {
    return element == 1   ? turn_as(1, out, in, down, across)
           : element == 2 ? turn_as(2, out, in, down, across)
                          : element == 4 && turn_as(4, out, in, down, across);
}

/* ---- Choosing ---- */

void bt_move_vectors(const bt_move_args *given) {
    bt_move_args m = *given;
    size_t longest = 0, down = 3, across = 3;
    for (size_t k = 3; k--;) {
        bt_move_axis *a = &m.axes[k];
        if (a->out != (ptrdiff_t)m.element || a->in != a->out) continue;
        m.element *= a->size;
        a->size = 1;
    }
    for (size_t k = 0; k < 3; k++) {
        if (m.axes[k].size >= m.axes[longest].size) longest = k;
        if (m.axes[k].size > 1 && m.axes[k].out == (ptrdiff_t)m.element) across = k;
        if (m.axes[k].size > 1 && m.axes[k].in == (ptrdiff_t)m.element) down = k;
    }
    if (down < 3 && across < 3 && down != across) {
        bt_move_axis a = m.axes[3 - down - across];
        for (ptrdiff_t i = 0;
             turn(m.element, m.out + i * a.out, m.in + i * a.in, m.axes[down], m.axes[across]);)
            if (++i == (ptrdiff_t)a.size) return;
    }
    bt_move_axis a = m.axes[longest ? 0 : 1], b = m.axes[longest == 2 ? 1 : 2];
    for (ptrdiff_t i = 0; i < (ptrdiff_t)a.size; i++)
        for (ptrdiff_t j = 0; j < (ptrdiff_t)b.size; j++)
            move_runs(m.out + i * a.out + j * b.out, m.in + i * a.in + j * b.in, m.axes[longest], m.element);
}
