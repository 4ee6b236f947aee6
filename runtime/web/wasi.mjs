// Runs a WASI program under Node 20 or later, with the files that Node itself may use.
//
//     node wasi.mjs bittrue-run.wasm MODEL.btm --input in.bin --output out.bin
import { readFileSync } from "node:fs";
import { setFlagsFromString } from "node:v8";

setFlagsFromString("--no-turbo-fast-api-calls"); // with them, a collection during a WASI call can crash Node
setFlagsFromString("--no-liftoff"); // so that the first run is as fast as the rest
process.removeAllListeners("warning"); // that WASI is experimental
const { WASI } = await import("node:wasi");

const args = process.argv.slice(2);
const wasi = new WASI({ version: "preview1", args, env: { PWD: process.cwd() }, preopens: { "/": "/" } });
const { instance } = await WebAssembly.instantiate(readFileSync(args[0]), { wasi_snapshot_preview1: wasi.wasiImport });
process.exitCode = wasi.start(instance);
