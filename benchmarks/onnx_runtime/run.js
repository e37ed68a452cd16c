// Run an exported graph in ONNX Runtime, on one thread and without Python: node run.js MODEL.onnx INPUTS.json
// INPUTS.json lists {path, height, width, box}. Each path holds raw RGB bytes. Prints one JSON line per image.
import { readFileSync } from "node:fs";

process.env.ORT_DISABLE_TELEMETRY = "1"; // before the library loads: it reports usage by default
const { InferenceSession, Tensor } = await import("onnxruntime-node");

const [modelPath, inputsPath] = process.argv.slice(2);
const session = await InferenceSession.create(modelPath, { intraOpNumThreads: 1 });
for (const { path, height, width, box } of JSON.parse(readFileSync(inputsPath))) {
  const feeds = { image: new Tensor("uint8", new Uint8Array(readFileSync(path)), [height, width, 3]) };
  if (box) feeds.box = new Tensor("float32", box, [4]);
  const start = process.cpuUsage();
  const outputs = await session.run(feeds);
  const { user, system } = process.cpuUsage(start);
  const values = Object.entries(outputs).map(([name, tensor]) => [name, Array.from(tensor.data, Number)]);
  console.log(JSON.stringify({ ...Object.fromEntries(values), cpu_seconds: (user + system) / 1e6 }));
}
