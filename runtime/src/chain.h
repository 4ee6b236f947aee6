/* Neighbouring steps that run together, a band of rows at a time, such as a MobileNet's expansion, depthwise
 * layer and projection. The tensors between them are never whole: each thread keeps the few rows that it
 * needs in its own scratch memory. So they stay in its cache, and threads meet once for the chain. */
#ifndef BT_CHAIN_H
#define BT_CHAIN_H

#include "model.h"

/* Sets `chain` in the first step of each. */
bt_status bt_find_chains(bt_model *model);

/* What a runner needs for the chains that pay on so many threads: scratch for each thread, and `spare` memory
 * for the outputs that would overwrite what their chain still reads. */
typedef struct {
    size_t scratch_bytes;
    uint64_t spare_bytes;
} bt_chain_needs;

bt_chain_needs bt_chains_need(const bt_model *model, size_t threads);

/* Points those outputs into `spare`. */
void bt_move_outputs(const bt_model *model, size_t threads, char *spare, char **data);

/* If a chain starts at `step` and pays, this makes `whole` a step that runs it, and counts its steps. Or 0.
 */
size_t bt_chain_from(const bt_step *step, size_t threads, bt_step *whole);

#endif
