import { randomUUID } from "node:crypto";
import { MemoryClient } from "mem0ai";
import { NotVerifiedError, Quietus, verifyReceipt } from "quietus";

function setting(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`Set ${name}`);
  return value;
}

const [sidecar, token, key] = [setting("QUIETUS_URL"), setting("QUIETUS_TOKEN"), setting("QUIETUS_KEY")];
const subject = `example-${randomUUID()}`;

// The application changes `host`, and nothing else.
const memory = new MemoryClient({ apiKey: setting("MEM0_API_KEY"), host: sidecar });
await memory.add([{ role: "user", content: "I live in Berlin." }], { userId: subject });

const quietus = new Quietus({ url: sidecar, token });
const receipt = await quietus.forget({ subject_id: subject, requested_by: "dpo" }).catch((error: unknown) => {
  if (error instanceof NotVerifiedError) return error.receipt; // It is signed too, and says what remains.
  throw error;
});
await verifyReceipt(receipt, key, { subjectId: subject });

console.log(JSON.stringify(receipt, null, 2));
console.error(`The receipt is genuine, and says: ${receipt.verdict}`);
process.exitCode = receipt.complete ? 0 : 1;
