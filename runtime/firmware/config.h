/* Configures the runtime's sources for a microcontroller. `bittrue embed` concatenates them after this
 * header, and the compiler drops what the model does not use. The generated file must first define:
 *
 *     BT_ALIGNMENT, BT_ARENA_BYTES   of the arena; the alignment is also that of each block of constants
 *     BT_MOST_VIEWS                  in one step
 *     BT_USED_OPERATORS              their addresses, in the order in which the steps number them
 *     BT_USED_KERNELS                initializers for the `gemms` and `depthwises` of a bt_kernels
 *     BT_USES_DEPTHWISE, BT_USES_TABLES, BT_USES_BYTE_OUTPUTS
 *                                    0 or 1, for these features of Conv
 *     BT_USES_ARGMAX, BT_USES_SOFTMAX, BT_USES_LOG_SOFTMAX
 *                                    likewise, for Resize and Softmax
 *     BT_USES_BOUNDED_CELLS          likewise
 *     BT_USES_ACTIVATIONS            a bit for each of its activations
 *     BT_LOADED_TYPES(X), BT_STORED_TYPES(X), BT_APPLIED_FUNCTIONS(X)
 *                                    X(dtype) for `load` and `store`, and X(function, arity) for `apply`
 *     bt_constants, bt_steps         the packed weights, and the steps of step.h
 *
 * Since all of those sources become one translation unit, no two may define the same file-scope name. */
#define BT_FIRMWARE  /* small tiles and the `micro` kernels; planner.c is built with this too */
#define BT_ON_DEVICE /* no loader, heap or error messages */
#define BT_INTERNAL static
#define BT_USES(feature) BT_USES_##feature

/* The library has already checked the artifact, so only a model's inputs can cause an error. */
#define bt_fail(status, ...) (status)
#define bt_out_of_memory() BT_ERROR_MEMORY
#define bt_name_kernel(step, name, variant) ((void)0)

/* The condition is still evaluated, since some fill in a plan. */
#define BT_REQUIRE(owner, condition, what) ((void)(condition))
#define BT_REQUIRE_KNOWN(owner, condition, what) ((void)(condition))
