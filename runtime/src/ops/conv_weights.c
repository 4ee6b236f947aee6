/* Reading a Conv's weights, and packing them for a kernel. */
#include "conv.h"

#include <stdlib.h>

enum { SCAN = 256 }; /* weights that are read at a time; a multiple of every group and bound */

conv_weights bt_weights_of(const bt_view *weights, const bt_view *zeros) {
    conv_weights w = {.data = bt_constant(weights),
                      .dtype = weights->dtype,
                      .channels = weights->shape[0],
                      .terms = weights->count / weights->shape[0]};
    for (size_t c = 0; BT_PRECOMPUTING && zeros->tensor && c < w.channels; c++)
        if (((const int8_t *)bt_constant(zeros))[c]) w.zeros = bt_constant(zeros);
    return w;
}

const bt_gemm *bt_choose_gemm(bt_model *model, bt_dtype input, const conv_weights *w) {
    const bt_kernels *kernels = &model->kernels;
    if (input == BT_UINT8 && BT_PRECOMPUTED(model, bt_weights_are_bytes(w))) {
        const bt_gemm *best = bt_find_gemm(kernels, BT_UINT8, BT_BOUND_OCTET);
        if (best && best->bound)
            best = bt_find_gemm(kernels, BT_UINT8, (bt_bound)BT_PRECOMPUTED(model, bt_weights_bound(w)));
        if (best && (!best->symmetric || BT_PRECOMPUTED(model, bt_weights_are_symmetric(w)))) return best;
    }
#ifndef BT_FIRMWARE
    const bt_gemm *mixed = w->dtype == BT_INT8 ? kernels->mixed : NULL;
    if (mixed && w->channels * w->terms >= mixed->fewest_weights && bt_weights_are_bytes(w) &&
        (!mixed->symmetric || bt_weights_are_symmetric(w)))
        return mixed;
#endif
    return bt_find_gemm(kernels, w->dtype == BT_INT8 ? BT_INT16 : BT_FLOAT32, BT_BOUND_NONE);
}

void bt_read_weights(const conv_weights *w, size_t channel, size_t first, size_t count, bt_dtype dtype,
                     void *restrict out) {
    const char *source = w->data + (channel * w->terms + first) * bt_bytes_of(w->dtype);
    const int8_t *bytes = (const int8_t *)source;
    int8_t zero = w->zeros ? w->zeros[channel] : 0;
    if (dtype == BT_INT8)
        for (size_t k = 0; k < count; k++) ((int8_t *)out)[k] = (int8_t)(bytes[k] - zero);
    else if (dtype == BT_INT16)
        for (size_t k = 0; k < count; k++) ((int16_t *)out)[k] = (int16_t)(bytes[k] - zero);
    else if (w->dtype == BT_FLOAT32)
        memcpy(out, source, count * sizeof(float));
    else
        for (size_t k = 0; k < count; k++) {
            uint16_t halves[2] = {0};
            memcpy(&halves[1], source + 2 * k, 2);
            memcpy((float *)out + k, halves, sizeof halves);
        }
}

uint32_t bt_weight_sum(const conv_weights *w, size_t channel) {
    const int8_t *weights = (const int8_t *)w->data + channel * w->terms;
    uint32_t sum = 0;
    for (size_t k = 0; k < w->terms; k++) sum += (uint8_t)(weights[k] + 128);
    return sum - (uint32_t)((w->zeros ? w->zeros[channel] : 0) + 128) * (uint32_t)w->terms;
}

uint32_t bt_weight_size(const conv_weights *w, size_t channel) {
    const int8_t *weights = (const int8_t *)w->data + channel * w->terms;
    int zero = w->zeros ? w->zeros[channel] : 0;
    uint32_t size = 0;
    for (size_t k = 0; k < w->terms; k++) size += (uint32_t)abs(weights[k] - zero);
    return size;
}

bool bt_weights_are_bytes(const conv_weights *w) {
    const int8_t *weights = (const int8_t *)w->data;
    int beyond = 0;
    for (size_t c = 0; w->zeros && !beyond && c < w->channels; c++, weights += w->terms)
        for (size_t k = 0; k < w->terms; k++) beyond |= (weights[k] - w->zeros[c] + 128) & ~0xFF;
    return !beyond;
}

bool bt_weights_are_symmetric(const conv_weights *w) {
    const int8_t *weights = (const int8_t *)w->data;
    uint8_t lowest = 0;
    for (size_t c = 0; !lowest && c < w->channels; c++, weights += w->terms) {
        int8_t stored = (int8_t)((w->zeros ? w->zeros[c] : 0) ^ INT8_MIN);
        for (size_t k = 0; k < w->terms; k++) lowest |= weights[k] == stored;
    }
    return !lowest;
}

bool bt_weights_are_finite(const conv_weights *w) {
    size_t element = bt_bytes_of(w->dtype);
    bool finite = true;
    for (size_t at = element - 2; at < w->channels * w->terms * element; at += element) {
        uint16_t high;
        memcpy(&high, w->data + at, sizeof high);
        finite &= (high & 0x7F80) != 0x7F80;
    }
    return finite;
}

/* Adds up 16 magnitudes by the int16 lanes of each bound, and marks the top bit of any that passes 128. */
static void mark_excess(const uint64_t sizes[2], uint64_t excess[BT_BOUNDS]) {
    const uint64_t lanes = 0x0001000100010001, headroom = (0x8000 - 129) * lanes;
    uint64_t octets = 0;
    for (size_t i = 0; i < 2; i++) {
        uint64_t pairs = (sizes[i] & 0xFF * lanes) + (sizes[i] >> 8 & 0xFF * lanes);
        uint64_t quads = pairs + (pairs >> 32);
        excess[BT_BOUND_PAIR] |= (pairs + headroom) & 0x8000 * lanes;
        excess[BT_BOUND_QUAD] |= (quads + headroom) & 0x8000 * lanes;
        octets += quads;
    }
    excess[BT_BOUND_OCTET] |= (octets + headroom) & 0x8000 * lanes;
}

bt_bound bt_weights_bound(const conv_weights *w) {
    uint64_t excess[BT_BOUNDS] = {0}, words[SCAN / 8 + 2];
    for (size_t channel = 0; channel < w->channels && !excess[BT_BOUND_PAIR]; channel++)
        for (size_t first = 0; first < w->terms; first += SCAN) {
            size_t count = bt_min(SCAN, w->terms - first);
            bt_read_weights(w, channel, first, count, BT_INT8, words);
            memset((char *)words + count, 0, 16);
            for (size_t at = 0; 8 * at < count; at += 2) {
                uint64_t positive[2], negative[2];
                for (size_t i = 0; i < 2; i++) {
                    uint64_t signs = words[at + i] >> 7 & 0x0101010101010101, mask = (signs << 8) - signs;
                    positive[i] = words[at + i] & ~mask;
                    negative[i] = (~words[at + i] & mask) + signs;
                }
                mark_excess(positive, excess);
                mark_excess(negative, excess);
            }
        }
    bt_bound bound = BT_BOUND_OCTET;
    while (excess[bound]) bound--;
    return bound;
}

BT_INLINE void scatter(const char *row, size_t bytes, size_t group, char *out, size_t pitch) {
    UNROLLED_BY_8 for (size_t at = 0; at < bytes; at += group, out += pitch) memcpy(out, row + at, group);
}

void bt_pack_panel(const conv_weights *w, const bt_gemm *gemm, size_t channel, size_t channels, size_t first,
                   size_t count, char *out) {
    size_t element = bt_bytes_of(gemm->weights), group = gemm->group * element;
    size_t width = bt_round_up(channels, gemm->lanes);
    union {
        float floats[SCAN];
        int16_t words[SCAN];
        char bytes[SCAN * sizeof(float)];
    } row;
    for (size_t k = 0; k < count; k += SCAN) {
        size_t terms = bt_min(SCAN, count - k), bytes = bt_round_up(terms, gemm->group) * element;
        memset(&row, 0, bytes);
        for (size_t c = 0; c < channels; c++) {
            char *lane = out + k * element * width + c * group;
            const char *source = w->data + ((channel + c) * w->terms + first + k) * element;
            if (w->zeros || w->dtype != gemm->weights || bytes != terms * element) {
                bt_read_weights(w, channel + c, first + k, terms, gemm->weights, &row);
                source = row.bytes;
            }
            if (group == 4)
                scatter(source, bytes, 4, lane, width * group);
            else if (group == 8)
                scatter(source, bytes, 8, lane, width * group);
            else if (group == 2)
                scatter(source, bytes, 2, lane, width * group);
            else
                scatter(source, bytes, group, lane, width * group);
        }
    }
    if (gemm->arrange) gemm->arrange(out, bt_round_up(count, gemm->step) * element * width);
}

#ifndef BT_FIRMWARE
struct bt_packing {
    struct bt_packing *next;
    conv_weights source;
    conv_layout layout;
    char *packed;
};

static bool same_source(const conv_weights *a, const conv_weights *b) {
    return a->data == b->data && a->zeros == b->zeros && a->dtype == b->dtype && a->channels == b->channels &&
           a->terms == b->terms;
}

char *bt_packed_weights(bt_model *model, const conv_weights *w, conv_layout layout, uint64_t bytes,
                        bool *fresh) {
    struct bt_packing **list = &model->allocator->packings[(uintptr_t)w->data % BT_PACKING_LISTS],
                      *found = *list;
    while (found && !(same_source(&found->source, w) && !memcmp(&found->layout, &layout, sizeof layout)))
        found = found->next;
    *fresh = !found && !bt_is_measuring(model->allocator);
    if (found) return found->packed;

    if (!(found = bt_model_allocate(model, 1, sizeof *found))) return NULL;
    *found = (struct bt_packing){.next = *list,
                                 .source = *w,
                                 .layout = layout,
                                 .packed = bt_allocate_weights(model->allocator, bytes)};
    *list = found;
    return found->packed;
}
#endif
