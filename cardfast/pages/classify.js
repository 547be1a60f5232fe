import {setUpCamera} from "./camera.js";
import {byId, element, fromTemplate, patiently} from "./elements.js";
import * as model from "./model.js";

const AT_ONCE = 4;
const DOUBTS_BEFORE_ADVICE = 3;
const REASONS = {
  "low confidence": "no class is likely enough",
  "unlike the training images": "it is unlike the training images",
  "no object found": "no object was found in it",
};

const percent = share => `${(100 * share).toFixed(1)}%`;

let about;
let doubtsInARow = 0;

async function introduce() {
  about = await model.describe();
  byId("about").textContent = `${about.model}, which knows ${about.classes.length.toLocaleString("en")} classes`;
  byId("classes").replaceChildren(...about.classes.map(name => element("li", {textContent: name})));
}

function bar({label, confidence}) {
  const {root, name, level, figure} = fromTemplate("bar");
  name.textContent = level.ariaLabel = label;
  level.value = confidence;
  figure.textContent = percent(confidence);
  return root;
}

function drawBox(box, [left, top, right, bottom]) {
  box.style.inset = [top, 1 - right, 1 - bottom, left].map(percent).join(" ");
  box.hidden = false;
}

function showAnswer(card, answer) {
  const said = answer.labels ? answer.labels.join(", ") || "none of the labels" : answer.label;
  card.title.textContent = answer.sure ? said : `Not sure. Perhaps ${said}`;
  card.title.className = answer.sure ? "" : "warning";
  card.remark.textContent = answer.sure ? "" : `Not sure, because ${REASONS[answer.reason]}.`;
  card.bars.replaceChildren(...answer.top.map(bar));
  if (answer.box) drawBox(card.box, answer.box);
  doubtsInARow = answer.sure ? 0 : doubtsInARow + 1;
  byId("advice").hidden = doubtsInARow < DOUBTS_BEFORE_ADVICE || about.finds;
}

async function answer(card, file) {
  card.retry.hidden = true;
  card.title.textContent = "Looking…";
  card.remark.textContent = "";
  try {
    const asking = Promise.all([model.classify(file), about ?? introduce()]);
    const [reply] = await patiently(asking, () => card.remark.textContent = "This is taking long. Still waiting.");
    if (!reply.error) return showAnswer(card, reply);
    card.title.textContent = `Cannot read it: ${reply.error}`;
    card.remark.textContent = "";
  } catch (error) {
    card.title.textContent = "No answer";
    card.remark.textContent = error.message;
    card.retry.hidden = false;
  }
  card.title.className = "warning";
}

function cardFor(file) {
  const card = fromTemplate("answer");
  card.name.textContent = card.photo.alt = file.name;
  card.photo.onerror = () => card.frame.replaceChildren(element("small", {textContent: "No preview in this browser"}));
  card.photo.src = URL.createObjectURL(file);
  card.retry.onclick = () => answer(card, file);
  return card;
}

/** A new batch goes above the earlier ones, in its own order. */
function classifyAll(files) {
  const waiting = files.map(file => [cardFor(file), file]);
  byId("answers").prepend(...waiting.map(([card]) => card.root));
  waiting[0]?.[0].root.scrollIntoView({block: "nearest"});
  const work = async () => {
    while (waiting.length) await answer(...waiting.shift());
  };
  for (let started = 0; started < AT_ONCE; started++) work();
}

async function filesBelow(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader();
  const inside = [];
  for (let some; (some = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length;) {
    inside.push(...some);
  }
  inside.sort((first, second) => first.name.localeCompare(second.name));
  return (await Promise.all(inside.map(filesBelow))).flat();
}

function droppedFiles(item) {
  const entry = item.webkitGetAsEntry();
  return entry?.isDirectory ? filesBelow(entry) : item.getAsFile() ?? [];
}

document.ondragover = event => {
  event.preventDefault();
  byId("drop").classList.add("over");
};
document.ondragleave = () => byId("drop").classList.remove("over");
document.ondrop = async event => {
  event.preventDefault();
  byId("drop").classList.remove("over");
  classifyAll((await Promise.all([...event.dataTransfer.items].map(droppedFiles))).flat());
};
for (const input of [byId("files"), byId("snapshot")]) {
  input.onchange = () => {
    classifyAll([...input.files]);
    input.value = "";
  };
}
byId("choose").onclick = () => byId("files").click();
byId("privacy").textContent = model.privacy;
setUpCamera(classifyAll);
introduce().catch(error => byId("about").textContent = error.message);
