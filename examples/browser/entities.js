// Marks the entities of what is typed. model.onnx is a TokenClassifier's export, with its tokenizer and its labels.
import * as ort from "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs";

const [input, marked, status] = ["text", "marked", "status"].map((id) => document.getElementById(id));

/** Each field of a protobuf message that holds bytes, as [number, bytes]. ONNX's others are integers. */
function* fieldsOf(message) {
  let place = 0;
  const integer = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = message[place++];
      value += (byte & 127) * scale;
      if (!(byte & 128)) return value;
    }
  };
  while (place < message.length) {
    const tag = integer();
    const size = integer();
    if ((tag & 7) === 2) {
      yield [tag >> 3, message.subarray(place, place + size)];
      place += size;
    }
  }
}

/** onnxruntime-web doesn't show a file's metadata. Each entry is a field 14, with a key and a value. */
function labelsOf(file) {
  for (const [number, entry] of fieldsOf(file)) {
    if (number !== 14) continue;
    const [key, value] = [...fieldsOf(entry)].map(([, bytes]) => new TextDecoder().decode(bytes));
    if (key === "labels") return JSON.parse(value);
  }
  throw new Error("model.onnx has no labels. Export a TokenClassifier.");
}

async function entitiesOf(session, text) {
  const utf8 = new TextEncoder().encode(`${text}\0`); // One byte of padding, so that an empty text has a row too.
  const found = await session.run({ text: new ort.Tensor("uint8", utf8, [1, utf8.length]) });
  return Array.from({ length: found.count.data[0] }, (_, number) => ({
    labelId: found.label_id.data[number],
    start: found.start.data[number],
    end: found.end.data[number],
  }));
}

function show(text, entities, labels) {
  // `start` and `end` count characters. A string's own indices would count an emoji twice.
  const characters = Array.from(text);
  const parts = [];
  let shown = 0;
  for (const { labelId, start, end } of entities) {
    const mark = document.createElement("mark");
    mark.textContent = characters.slice(start, end).join("");
    mark.dataset.label = labels[labelId];
    mark.style.setProperty("--hue", labelId * 47);
    parts.push(characters.slice(shown, start).join(""), mark);
    shown = end;
  }
  marked.replaceChildren(...parts, characters.slice(shown).join("")); // Strings become text, and never markup.
}

async function main() {
  const response = await fetch("model.onnx");
  if (!response.ok) throw new Error("There is no model.onnx beside this page. Export one first.");
  const file = new Uint8Array(await response.arrayBuffer());
  const session = await ort.InferenceSession.create(file);
  const labels = labelsOf(file);

  let answered;
  async function update() {
    const text = input.value;
    if (text === answered) return;
    answered = text;
    const began = performance.now();
    const entities = await entitiesOf(session, text);
    show(text, entities, labels);
    status.textContent = `Found ${entities.length} in ${Math.round(performance.now() - began)} ms.`;
  }

  // A session takes one request at a time.
  let queue = update().catch(report);
  input.addEventListener("input", () => (queue = queue.then(update).catch(report)));
}

function report(error) {
  marked.replaceChildren();
  status.textContent = error.message ?? error;
}

main().catch(report);
