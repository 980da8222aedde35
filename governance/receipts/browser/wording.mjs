// What the check page says, in words for a lay person. It claims no more than the document does.
//
// A finding has a `tone`, a `title` and `sentences`. Only a proof with no reservation has the tone "good".

const NO_PROOF = "It is no proof that the data is gone.";
const NOT_A_PERSON = "This was not the erasure of a person: other data about them may remain.";

const REFUSALS = {
  unsupported: [
    "Nothing was checked: this browser cannot check signatures",
    "Open this page in an up-to-date version of Chrome, Edge, Firefox or Safari.",
  ],
  insecure: [
    "Nothing was checked: this connection is not secure",
    "A browser checks signatures only on a page that came over https, or from a file on your own device. " +
      "Ask the organisation for this page's https address, or for the page as a file.",
  ],
  bad_key: [
    "Nothing was checked: that is not a whole key",
    "A key is one line with no spaces, in three parts that are joined by +. Copy all of it, and nothing else.",
  ],
  not_a_receipt: [
    "Not confirmed: this file carries no proof",
    "Choose the certificate or receipt exactly as you received it. If it came in a zip archive, unpack it first.",
  ],
  several: ["Nothing was checked: this file holds several receipts", "Ask for each in a file of its own."],
  newer: ["Not confirmed: this document is newer than this page", "Get a newer copy of this page."],
  other_key: [
    "Not confirmed: this key did not sign this document",
    "Either the document is not the organisation's, or the key is the wrong one. Keys can be replaced, so " +
      "ask the organisation for the key that it used on the document's date. Do not take it from the document.",
  ],
  changed: [
    "Do not rely on this document: it is not what was signed",
    "It was altered or damaged. Saving it from a browser or an editor can do that. Ask for the original.",
  ],
  other_subject: [
    "This document is not about the id that you gave",
    "It proves nothing about that id. Check the spelling, with capitals and spaces, or ask for the right document.",
  ],
  names_nobody: [
    "Not confirmed: this copy names nobody",
    "It cannot be tied to the id that you gave. Ask the organisation for a copy that is made for that id.",
  ],
  unexpected: ["Nothing was checked: something went wrong", "Choose the file again, or try another browser."],
};

export function refusal(code) {
  const [title, advice] = REFUSALS[code] ?? REFUSALS.unexpected;
  return { tone: title.startsWith("Nothing") ? "limited" : "bad", title, sentences: [advice] };
}

/** Returns the finding for what `verifyReceipt` has returned. */
export function finding(genuine) {
  const [tone, title, meaning] = headline(genuine);
  const doubts = reservations(genuine);
  if (tone !== "good" || !doubts.length) return { tone, title, sentences: [meaning, ...doubts] };
  return { tone: "limited", title: `${title}, with reservations`, sentences: [meaning, ...doubts] };
}

function headline({ receipt, page, probe }) {
  const { verdict, correction, review, scope } = receipt;
  const what = correction ? "the earlier wording" : review ? "the records to be reviewed" : "the data";
  if (page?.cameBack) {
    return [
      "bad",
      "Genuine, but the data has come back",
      `A later check found some of ${what} again. ${NO_PROOF}`,
    ];
  }
  if (verdict === "still_present") {
    const meaning = `The organisation searched its systems, and still found some of ${what}. ${NO_PROOF}`;
    return ["bad", "Genuine, but data is still present", meaning];
  }
  if (verdict !== "verified") {
    const meaning = `The organisation could not check everything, so some of ${what} may remain. ${NO_PROOF}`;
    return ["limited", "Genuine, but the result is unknown", meaning];
  }
  if (probe)
    return ["limited", "Genuine, but only a test", "It is about test data, and about no real person."];
  if (correction) {
    const meaning = "One saved memory has a new wording, and a search found none of the earlier wording.";
    return ["good", "Genuine: one memory was corrected", `${meaning} ${NOT_A_PERSON}`];
  }
  if (review) {
    const records = review.terms ? "that mention this person" : "that were made from this person's words";
    const meaning =
      `Someone reviewed other people's records ${records}. Records found: ${review.found}. Afterwards, none ` +
      "was found but any that the reviewer kept. This was not the erasure of the person's own data.";
    return ["good", "Genuine: other people's records were reviewed", meaning];
  }
  if (!receipt.data_found) {
    const meaning =
      "Nothing was seen under this id, so nothing was erased. A misspelt id gives the same result.";
    return ["limited", "Genuine, but no data was found", `${meaning} It is no proof of erasure.`];
  }
  if (!receipt.complete) {
    return [
      "limited",
      "Genuine, but only about some data",
      `What was deleted could no longer be found. ${NOT_A_PERSON}`,
    ];
  }
  if (scope) {
    const meaning = `All that was filed under one label, such as a session or an agent, was deleted, and a search found none of it.`;
    return ["limited", "Genuine: one group of records was erased", `${meaning} ${NOT_A_PERSON}`];
  }
  const meaning =
    "The organisation has signed that it deleted this person's data from the systems below, then searched " +
    "each of them, and found none of it.";
  return ["good", "Genuine: the data was erased", meaning];
}

function reservations({ receipt, ids, page }) {
  const { derived, review, sealing } = receipt;
  const unseen = ids.filter((each) => !each.dataFound).length;
  return [
    ...(page?.says.slice(1) ?? []),
    ids.every((each) => each.id === null) &&
      "This copy names nobody, so it does not show whose data it is about. Enter your id above to test it.",
    unseen > 0 &&
      unseen < ids.length &&
      `No data was found under ${unseen} of its ${ids.length} ids. If one is misspelt, the data under the right spelling remains.`,
    derived?.remaining > 0 &&
      `Records that were made from this data are held under other ids, and may remain: ${derived.remaining}.`,
    review?.kept > 0 &&
      `Records that the reviewer kept, and that are still there: ${review.kept}. Ask the organisation why.`,
    review?.relies_on?.length > 0 &&
      "It relies on earlier reviews. What those kept is counted on their own certificates.",
    receipt.not_covered.includes("rows_under_actor_id") &&
      "Other users' records that name this id as their speaker were seen, and none was erased.",
    sealing?.key === "held" && "The key to this person's encrypted words has not been destroyed.",
  ].filter(Boolean);
}

/** Returns pairs of a label and a value. */
export function facts({ receipt, ids, page }) {
  const { certificate, request, scope } = receipt;
  const idFact = ({ id, dataFound }, position) => [
    scope ? "Filed under" : position ? "Other id" : "Person's id",
    (id ?? "Not named in this copy") + (ids.length > 1 && !dataFound ? " (no data was found)" : ""),
  ];
  const date = new Date(certificate.issued_at).toLocaleString("en-GB", {
    dateStyle: "long",
    timeStyle: "short",
    timeZone: "UTC",
  });
  return [
    ["Title", page?.says[0]],
    ...ids.map(idFact),
    ["Request", request?.reference],
    ["Date", `${date} UTC`],
    ["Record number", certificate.certificate_id],
    ["Earlier record", receipt.follows],
  ].filter(([, value]) => value);
}

/** Returns a line for each store. `vocabulary` has the certificate's own words for a receipt's names. */
export function systems({ receipt }, vocabulary) {
  const none = receipt.review
    ? "none found but any that the reviewer kept"
    : receipt.correction
      ? "none of the earlier wording found"
      : "none found";
  const results = { verified: none, unknown: "not confirmed", still_present: "still present" };
  return receipt.stores.map(({ name, verdict, copies }) => {
    const reasons = copies.map((copy) => wordsFor(vocabulary.reasons, copy.reason?.split(":")[0]));
    return [`“${name}”: ${results[verdict]}.`, ...new Set(reasons.filter(Boolean))].join(" ");
  });
}

export function limits({ page }) {
  return [
    "Who signed it, unless the key really is the organisation's. With a key that came from the document or its " +
      "message, this check proves nothing.",
    "That the organisation told the truth. This is its own signed record, which it cannot alter or disown " +
      "afterwards. Nobody else searched its systems.",
    page
      ? "What has happened since the certificate was made."
      : "What has happened since its date. Data may have come back.",
    "Anything about other systems, or about data that is held under an id that was not given.",
    "That any law was complied with.",
  ];
}

export function notCovered({ receipt }, vocabulary) {
  return receipt.not_covered.map((name) =>
    name.startsWith("store:")
      ? `The system “${name.slice("store:".length)}”, in which there is no sign of this person.`
      : (wordsFor(vocabulary.not_covered, name) ??
        `${name.charAt(0).toUpperCase()}${name.slice(1).replaceAll("_", " ")}.`),
  );
}

function wordsFor(words, name) {
  return Object.hasOwn(words, name) ? words[name] : undefined;
}
