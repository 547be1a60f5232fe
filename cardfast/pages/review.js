import {byId, element, fromTemplate, patiently, request} from "./elements.js";

const TASKS = {
  fix: "These labels are the likeliest to be wrong. Keep each, give it another, or leave the image out.",
  label: "These photos would teach the model most. Confirm each guess, or type the right class. A new name adds a class.",
  sure: "The model is sure of these. Untick any that are wrong. Accepted guesses are trained on, but never scored.",
};
const NOTHING = {
  fix: "No labels are in doubt.",
  label: "No photos are left to label.",
  sure: "The model is not sure of any yet. Label some more first.",
};
const MOST_OFFERS = 6;

let screen = location.hash.slice(1) in TASKS ? location.hash.slice(1) : "";
let status = {classes: []};
let cards = [];
let skipped = [];
let loads = 0;

/** Run `work`. If it fails, say why, and offer it again: nothing counts as saved until the server says so. */
async function attempt(work) {
  byId("problem").hidden = true;
  try {
    await patiently(work(), () => byId("message").textContent = "The server is slow to answer. Still waiting.");
  } catch (error) {
    byId("message").textContent = "";
    byId("cause").textContent = error.message;
    byId("retry").onclick = () => attempt(work);
    byId("problem").hidden = false;
  }
}

async function ask(path, body) {
  const headers = {"content-type": "application/json", "x-review": status.token ?? ""};
  const reply = await request(path, {method: "POST", headers, body: JSON.stringify(body)});
  if (reply.error) throw new Error(reply.error);
  showStatus(reply.status);
  return reply;
}

function showStatus(latest) {
  status = latest;
  byId("classes").replaceChildren(...status.classes.map(value => element("option", {value})));
  byId("undo").disabled = !status.can_undo;
  byId("tally").textContent = status.tally;
  byId("command").textContent = status.command;
  cards.filter(isOpen).forEach(showOffers);
}

const photoOf = id => `images/${id}?review=${status.token}`;
const isOpen = card => card.controls && !card.controls.disabled;

/** A button for each likely class, so that a finger need not type. */
function showOffers(card) {
  const names = [...new Set([...card.item.guesses, ...status.classes])].slice(0, MOST_OFFERS);
  if (String(names) === card.offered) return;
  card.offered = String(names);
  const offer = name => element("button", {type: "button", textContent: name, onclick: () => choose(card, name)});
  card.offers.replaceChildren(...names.map(offer));
}

/** Typing goes on in the next box. After a tap, a keyboard must not spring up. */
function focusOn(card, isTyping) {
  (isTyping ? card?.label : card?.title)?.focus({preventScroll: true});
  if (isTyping) card?.label.select();
  card?.root.scrollIntoView({block: "nearest"});
}

async function choose(card, label) {
  const isTyping = document.activeElement === card.label;
  await attempt(async () => {
    const reply = await ask("choose", {labels: {[card.item.id]: label}, guessed: false});
    card.title.textContent = byId("message").textContent = reply.message;
    card.controls.disabled = true;
    const next = cards.slice(cards.indexOf(card)).find(isOpen) ?? cards.find(isOpen);
    if (next) focusOn(next, isTyping);
    else await load(isTyping);
  });
}

function examplesOf({caption, ids}) {
  const group = fromTemplate("examples");
  group.caption.textContent = caption;
  group.photos.append(...ids.map(id => element("img", {className: "thumbnail", src: photoOf(id), alt: caption})));
  return group.root;
}

function questionCard(item) {
  const card = {...fromTemplate("question"), item};
  card.photo.src = photoOf(item.id);
  card.photo.alt = card.name.textContent = item.name;
  card.title.textContent = item.title;
  card.examples.append(...item.examples.map(examplesOf));
  card.label.value = item.guesses[0] ?? "";
  card.label.ariaLabel = `The class of ${item.name}`;
  card.keep.hidden = !item.label;
  card.keep.onclick = () => choose(card, item.label);
  card.leave.onclick = () => choose(card, "");
  card.root.onsubmit = event => {
    event.preventDefault();
    if (card.label.value.trim()) choose(card, card.label.value);
  };
  showOffers(card);
  return card;
}

function guessCard(item) {
  const card = {...fromTemplate("guess"), item};
  card.photo.src = photoOf(item.id);
  card.photo.alt = item.name;
  card.label.textContent = item.guesses[0];
  return card;
}

/** Show the next screen. `first` are images that must be on it, if they belong there. */
async function load(isTyping, first = []) {
  const thisLoad = ++loads;
  const reply = await ask("screen", {screen, skipped, first});
  if (thisLoad !== loads) return;
  screen = reply.screen;
  history.replaceState(null, "", `#${screen}`);
  for (const tab of document.querySelectorAll("[data-screen]")) tab.ariaCurrent = tab.dataset.screen === screen;
  cards = reply.items.map(screen === "sure" ? guessCard : questionCard);
  byId("cards").className = screen === "sure" ? "grid" : "";
  byId("cards").replaceChildren(...cards.map(card => card.root));
  byId("task").textContent = cards.length ? TASKS[screen] : reply.waiting || NOTHING[screen];
  byId("accept").hidden = screen !== "sure" || !cards.length;
  byId("more").hidden = !cards.length;
  scrollTo(0, 0);
  focusOn(cards.find(isOpen), isTyping);
  if (!cards.length && reply.waiting) setTimeout(() => thisLoad === loads && attempt(() => load(isTyping)), 1000);
}

const hasKeyboard = matchMedia("(pointer: fine)").matches;

for (const tab of document.querySelectorAll("[data-screen]")) {
  tab.onclick = () => {
    [screen, skipped] = [tab.dataset.screen, []];
    attempt(() => load(hasKeyboard));
  };
}
byId("more").onclick = () => {
  skipped.push(...cards.map(card => card.item.id));
  attempt(() => load(hasKeyboard));
};
byId("accept").onclick = () => attempt(async () => {
  const ticked = cards.filter(card => card.tick.checked).map(({item}) => [item.id, item.guesses[0]]);
  byId("message").textContent = (await ask("choose", {labels: Object.fromEntries(ticked), guessed: true})).message;
  skipped.push(...cards.filter(card => !card.tick.checked).map(card => card.item.id));
  await load(hasKeyboard);
});
byId("undo").onclick = () => attempt(async () => {
  const reply = await ask("undo", {});
  byId("message").textContent = reply.message;
  await load(hasKeyboard, reply.ids);
});
document.onkeydown = event => {
  const card = cards.find(each => isOpen(each) && each.root.contains(document.activeElement));
  const button = event.altKey && !event.ctrlKey && {KeyK: card?.keep, KeyX: card?.leave, KeyZ: byId("undo")}[event.code];
  if (!button || button.hidden) return;
  event.preventDefault();
  button.click();
};

attempt(async () => {
  showStatus(await request("status"));
  await load(hasKeyboard);
});
