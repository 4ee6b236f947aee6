// Runs .btm artifacts in a browser or in Node, with the same output bytes as everywhere else.
//
//     const bittrue = await load(fetch("bittrue.wasm"));
//     const runner = await bittrue.open(fetch("model.btm"));
//     const { scores } = runner.run({ image: new Float32Array(784) });
//     runner.close();
//
// Structs are those of bittrue.h, in which a pointer and a size_t each take one 32-bit word here.

const MAX_RANK = 8;
const MAX_PLANS = 32;
// By bt_dtype. float16 and bfloat16 are given as their bits.
const ARRAYS = {
  1: Float32Array,
  2: Uint8Array,
  3: Int8Array,
  4: Uint16Array,
  5: Int16Array,
  6: Int32Array,
  7: BigInt64Array,
  10: Uint16Array,
  16: Uint16Array,
};

/** `status` is the bt_status. */
export class BittrueError extends Error {
  name = "BittrueError";

  constructor(message, status = 1) {
    super(message);
    this.status = status;
  }
}

/** `source` is bittrue.wasm: its bytes, a Response, or a promise of either. */
export async function load(source) {
  const module = await WebAssembly.compile(await bytesOf(source));
  // The C library names a clock and some files, which only timeouts and profiles would use.
  const unsupported = () => 52;
  const wasi = Object.fromEntries(WebAssembly.Module.imports(module).map(({ name }) => [name, unsupported]));
  const { exports } = await WebAssembly.instantiate(module, { wasi_snapshot_preview1: wasi });
  exports._initialize();
  const heap = new Heap(exports);
  return {
    /** `artifact` is given as `source` was. `model` picks one of several, and `isa` a kernel set. */
    open: async (artifact, options = {}) => new Runner(heap, await bytesOf(artifact), options),
  };
}

async function bytesOf(source) {
  source = await source;
  if (source.ok === false) throw new BittrueError(`${source.url}: status ${source.status}. Check the address.`);
  if (source.arrayBuffer) source = await source.arrayBuffer();
  if (ArrayBuffer.isView(source)) return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  throw new BittrueError(`a file cannot be a ${typeof source}. Give its bytes, or fetch(address).`);
}

/** The module's memory. A view of it lasts only until the next allocation. */
class Heap {
  #borrowed = [];

  constructor(exports) {
    this.c = exports;
  }

  view(type, at, length) {
    return new type(this.c.memory.buffer, at, length);
  }

  text(at) {
    const rest = this.view(Uint8Array, at);
    return at ? new TextDecoder().decode(rest.subarray(0, rest.indexOf(0))) : null;
  }

  check(status) {
    if (status) throw new BittrueError(this.text(this.c.bt_last_error() >>> 0), status);
  }

  /** What `work` borrows is freed when it ends. */
  scoped(work) {
    const before = this.#borrowed.length;
    try {
      return work();
    } finally {
      for (const at of this.#borrowed.splice(before)) this.c.free(at);
    }
  }

  borrow(bytes) {
    const at = this.c.malloc(bytes || 1) >>> 0;
    if (!at) throw new BittrueError("out of memory. Close other runners, or use a smaller model.", 5);
    this.#borrowed.push(at);
    return at;
  }

  copy(array) {
    const at = this.borrow(array.byteLength);
    this.view(Uint8Array, at).set(new Uint8Array(array.buffer, array.byteOffset, array.byteLength));
    return at;
  }

  copyText(text) {
    return text === undefined ? 0 : this.copy(new TextEncoder().encode(`${text}\0`));
  }

  /** Calls a function that fills `count` words at its last argument. The first starts as their size. */
  ask(name, count, ...given) {
    return this.scoped(() => {
      const at = this.copy(new Uint32Array(count).fill(4 * count, 0, 1));
      this.check(this.c[name](...given, at));
      return this.view(Uint32Array, at, count).slice();
    });
  }
}

/** A loaded model, and one stream if it has state. Tensors are flat typed arrays, row-major. */
class Runner {
  #heap;
  #model;
  #runner;
  #counts;

  constructor(heap, artifact, { model, isa }) {
    this.#heap = heap;
    [this.#model] = heap.scoped(() => {
      const options = heap.copy(Uint32Array.of(12, heap.copyText(model), heap.copyText(isa)));
      return heap.ask("bt_model_load", 1, heap.copy(artifact), artifact.length, options);
    });
    try {
      [this.#runner] = heap.ask("bt_runner_create", 1, this.#model, 0);
    } catch (error) {
      this.close();
      throw error;
    }
    const info = heap.ask("bt_model_describe", 15, this.#model);
    [this.name, this.version, this.recipe, this.isa] = Array.from(info.subarray(1, 5), (at) => heap.text(at));
    this.#counts = { inputs: info[6], outputs: info[7], stateBytes: info[13] };
    /** The named sizes, each with the values that have plans. A `padded` one takes any up to the last. */
    this.dims = Array.from({ length: info[14] }, (_, index) => {
      const [, name, count, ...rest] = heap.ask("bt_model_dim", 4 + MAX_PLANS, this.#model, index);
      return { name: heap.text(name), values: rest.slice(0, count), padded: rest[MAX_PLANS] === 1 };
    });
    this.#listPorts();
  }

  /** Sets named sizes for the runs that follow, as in `resize({ sequence_length: 20 })`. */
  resize(sizes) {
    const heap = this.#heap;
    try {
      for (const [name, size] of Object.entries(sizes)) {
        if (size !== size >>> 0) throw new BittrueError(`${name} is ${size}. Give a whole number.`);
        heap.scoped(() => heap.check(heap.c.bt_runner_resize(this.#open(), heap.copyText(name), size)));
      }
    } finally {
      this.#listPorts();
    }
  }

  /** Takes an array for each of `inputs` by name, and returns a new one for each of `outputs`. */
  run(feeds) {
    const heap = this.#heap;
    return heap.scoped(() => {
      const inputs = this.inputs.flatMap(({ name, type, length }) => {
        const array = feeds[name];
        if (!(array instanceof type) || array.length !== length)
          throw new BittrueError(`input '${name}' takes ${length} values. Pass them as a ${type.name}.`);
        return [heap.copy(array), array.byteLength];
      });
      const outputs = this.outputs.flatMap(({ bytes }) => [heap.borrow(bytes), bytes]);
      const [given, wanted] = [inputs, outputs].map((buffers) => heap.copy(Uint32Array.from(buffers)));
      heap.check(heap.c.bt_run(this.#open(), given, this.inputs.length, wanted, this.outputs.length, 0));
      return Object.fromEntries(
        this.outputs.map(({ name, type, length }, i) => [name, heap.view(type, outputs[2 * i], length).slice()]),
      );
    });
  }

  /** Starts a new stream. */
  reset() {
    this.#heap.check(this.#heap.c.bt_runner_reset(this.#open()));
  }

  /** The state as a Uint8Array, from which a runner on any platform can carry on. */
  readState() {
    const heap = this.#heap;
    const bytes = this.#counts.stateBytes;
    return heap.scoped(() => {
      const at = heap.borrow(bytes);
      heap.check(heap.c.bt_runner_read_state(this.#open(), at, bytes));
      return heap.view(Uint8Array, at, bytes).slice();
    });
  }

  restoreState(state) {
    const heap = this.#heap;
    if (!ArrayBuffer.isView(state)) throw new BittrueError("a state is a Uint8Array. Pass what readState gave.");
    heap.scoped(() => heap.check(heap.c.bt_runner_restore_state(this.#open(), heap.copy(state), state.byteLength)));
  }

  /** Frees the model, which garbage collection does not. */
  close() {
    this.#heap.c.bt_runner_free(this.#runner);
    this.#heap.c.bt_model_free(this.#model);
    this.#runner = this.#model = 0;
  }

  #open() {
    if (!this.#runner) throw new BittrueError("this runner is closed. Open another.");
    return this.#runner;
  }

  #listPorts() {
    const list = (call, count) =>
      Array.from({ length: count }, (_, index) => {
        const [, name, rank, ...rest] = this.#heap.ask(call, 5 + MAX_RANK, this.#open(), index);
        const [type, bytes] = [ARRAYS[rest[MAX_RANK]], rest[MAX_RANK + 1]];
        const length = bytes / type.BYTES_PER_ELEMENT;
        return { name: this.#heap.text(name), shape: rest.slice(0, rank), type, length, bytes };
      });
    this.inputs = list("bt_runner_input", this.#counts.inputs);
    this.outputs = list("bt_runner_output", this.#counts.outputs);
  }
}
