// node loader.mjs WEB CASES.json: the JavaScript loader against the bytes that tests/device/platforms.py expects.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [web, cases] = process.argv.slice(2);
const { load, BittrueError } = await import(pathToFileURL(`${web}/bittrue.mjs`));
const bittrue = await load(readFileSync(`${web}/bittrue.wasm`));

function check(runner, { sizes, inputs, outputs }) {
  runner.resize(sizes);
  const bytesOf = (name) => Uint8Array.from(Buffer.from(inputs[name], "base64")).buffer;
  const results = runner.run(Object.fromEntries(runner.inputs.map(({ name, type }) => [name, new type(bytesOf(name))])));
  for (const [name, expected] of Object.entries(outputs))
    assert.ok(Buffer.from(results[name].buffer).equals(Buffer.from(expected, "base64")), name);
}

for (const { path, runs } of JSON.parse(readFileSync(cases))) {
  const artifact = readFileSync(path);
  const [runner, other] = [await bittrue.open(artifact), await bittrue.open(artifact, { isa: "portable" })];
  assert.deepEqual([runner.isa, other.isa], ["simd128", "portable"]);
  for (const run of runs) {
    other.restoreState(runner.readState());
    check(runner, run);
    check(other, run);
  }
  runner.reset();
  check(runner, runs[0]);

  assert.throws(() => runner.run({}), /takes \d+ values/);
  // Pixels are not taken for quantized values.
  const pixels = Object.fromEntries(runner.inputs.map(({ name, length }) => [name, new Uint8Array(length)]));
  assert.throws(() => runner.run(pixels), /Pass them as a/);
  assert.throws(() => runner.resize({ absent: 1 }), BittrueError);
  await assert.rejects(bittrue.open(artifact.subarray(0, 99)), /damaged/);
  runner.close();
  other.close();
  assert.throws(() => runner.reset(), /closed/);
}
