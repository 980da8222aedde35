// The check page's form. All that comes from the document is added to the page as text, never as markup.

import { MAX_RECEIPT_BYTES, NotGenuineError, requireSupport, verifyReceipt } from "./verifier.mjs";
import { facts, finding, limits, notCovered, refusal, systems } from "./wording.mjs";

const byId = (id) => document.getElementById(id);
const vocabulary = JSON.parse(byId("vocabulary").textContent);
let edits = 0;

function element(name, ...children) {
  const made = document.createElement(name);
  made.append(...children);
  return made;
}

function banner({ tone, title, sentences }) {
  const made = element("div", element("h2", title), ...sentences.map((each) => element("p", each)));
  made.className = tone;
  return made;
}

function report(genuine) {
  const list = (lines) => element("ul", ...lines.map((line) => element("li", line)));
  const fact = ([label, value]) => [element("dt", label), element("dd", element("bdi", value))];
  return [
    banner(finding(genuine)),
    element(
      "p",
      "“Genuine” means that it was signed by the holder of the key that you gave, and has not changed since.",
    ),
    element("dl", ...facts(genuine).flatMap(fact)),
    element("h3", "What the search of each system found, on that date"),
    list(systems(genuine, vocabulary)),
    element("h3", "What was not checked"),
    list(notCovered(genuine, vocabulary)),
    element("h3", "What it does not prove"),
    list(limits(genuine)),
  ];
}

function refused(error) {
  if (!(error instanceof NotGenuineError)) return [banner(refusal("unexpected"))];
  if (error.code === "unsupported") return [banner(refusal(isSecureContext ? error.code : "insecure"))];
  const detail = element(
    "details",
    element("summary", "For a technical adviser"),
    element("p", error.message),
  );
  return [banner(refusal(error.code)), detail];
}

async function check() {
  const [key, subjectId] = [byId("key").value, byId("subject").value];
  const file = await byId("file")
    .files[0].slice(0, MAX_RECEIPT_BYTES + 1)
    .arrayBuffer();
  const genuine = await verifyReceipt(file, key);
  if (!subjectId.trim()) return genuine;
  return verifyReceipt(file, key, { subjectId, scope: genuine.receipt.scope?.field });
}

// A result never stands beside a file, key or id other than the one that it is for.
byId("form").addEventListener("input", () => {
  edits += 1;
  byId("result").replaceChildren();
});

byId("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  const editsBefore = edits;
  const parts = await check().then(report).catch(refused);
  if (edits !== editsBefore) return;
  byId("result").replaceChildren(...parts);
  byId("result").focus({ preventScroll: true });
  byId("result").scrollIntoView();
});

byId("not-started").remove();
requireSupport().then(
  () => byId("fields").removeAttribute("disabled"),
  (error) => {
    byId("form").hidden = true;
    byId("result").replaceChildren(...refused(error));
  },
);
