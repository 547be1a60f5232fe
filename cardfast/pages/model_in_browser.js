// The model of a web export, which runs in the browser. It answers as the server does.
// onnxruntime.js and onnxruntime.wasm are ONNX Runtime Web: copyright Microsoft Corporation, under the MIT licence.
import * as runtime from "./onnxruntime.js";
import {Unreachable} from "./elements.js";

const LARGEST_SIDE = 2048;  // a phone has little memory, and the graph shrinks the photo much further
const TOP = 5;

runtime.env.wasm.numThreads = 1;  // more would need headers that a static host does not send

export const privacy = "They are classified on this device, and never leave it.";

async function download(name) {
  const reply = await fetch(new URL(name, import.meta.url)).catch(() => null);
  if (!reply?.ok) throw new Unreachable(`${name} could not be loaded.`);
  return reply;
}

async function load() {
  const [about, graph, binary] = await Promise.all(["model.json", "model.onnx", "onnxruntime.wasm"].map(download));
  runtime.env.wasm.wasmBinary = await binary.arrayBuffer();
  return {about: await about.json(), session: await runtime.InferenceSession.create(await graph.arrayBuffer())};
}

let loading;

function loaded() {
  loading ??= load().catch(error => {
    loading = undefined;  // so that the next photo tries again
    throw error;
  });
  return loading;
}

export const describe = async () => (await loaded()).about;

/** Upright RGB, as in training: transparency shows the model's background, and colour profiles are not applied. */
async function pixelsOf(file, background) {
  const photo = await createImageBitmap(file, {colorSpaceConversion: "none"});
  const scale = Math.min(1, LARGEST_SIDE / Math.max(photo.width, photo.height));
  const [width, height] = [photo.width, photo.height].map(side => Math.ceil(side * scale));
  const canvas = new OffscreenCanvas(width, height).getContext("2d", {willReadFrequently: true});
  canvas.fillStyle = `rgb(${background} ${background} ${background})`;
  canvas.fillRect(0, 0, width, height);
  canvas.imageSmoothingQuality = "high";
  canvas.drawImage(photo, 0, 0, width, height);
  photo.close();
  const rgba = canvas.getImageData(0, 0, width, height).data;
  const rgb = new Uint8Array(3 * width * height);
  for (let index = 0; index < rgb.length; index++) rgb[index] = rgba[index + Math.floor(index / 3)];
  return new runtime.Tensor("uint8", rgb, [1, height, width, 3]);
}

function answerFrom(outputs, about) {
  const scores = about.classes.map((label, index) => ({label, index, confidence: outputs.probabilities.data[index]}));
  const ranked = scores.toSorted((first, second) => second.confidence - first.confidence);
  const hasSeveralLabels = outputs.decision?.dims.length === 2;
  const {label, confidence} = outputs.decision && !hasSeveralLabels ? scores[outputs.decision.data[0]] : ranked[0];
  const answer = {label, confidence, sure: Boolean(outputs.sure.data[0]), top: ranked.slice(0, TOP)};
  if (hasSeveralLabels) answer.labels = ranked.filter(each => outputs.decision.data[each.index]).map(each => each.label);
  if (outputs.found?.data[0]) answer.box = [...outputs.box.data];
  if (answer.sure) return answer;
  if (about.finds && !answer.box) return {...answer, reason: "no object found"};
  return {...answer, reason: confidence < about.least_confidence ? "low confidence" : "unlike the training images"};
}

async function classifyNow(file) {
  const {about, session} = await loaded();
  const pixels = await pixelsOf(file, about.background).catch(() => null);
  if (!pixels) return {error: "this browser cannot open it as an image"};
  return answerFrom(await session.run({pixels}), about);
}

let previous = Promise.resolve();

/** A session takes one photo at a time. */
export function classify(file) {
  const answer = previous.then(() => classifyNow(file));
  previous = answer.catch(() => {});
  return answer;
}
