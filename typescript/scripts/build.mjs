// Builds dist/. The types and the verifier are taken from the Python source each time, so neither can go stale.
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import openapiTS, { astToString } from "openapi-typescript";
import ts from "typescript";

const VERIFIER = "../governance/receipts/browser/verifier.mjs";
const UV_PYTHON = ["uv", "run", "--quiet", "--frozen", "--no-default-groups", "--extra", "server", "python"];
const BLOB = ts.factory.createTypeReferenceNode("Blob");

function openapiDocument() {
  const python = process.env.QUIETUS_PYTHON;
  const [program, ...words] = python ? [python] : UV_PYTHON;
  try {
    return execFileSync(program, [...words, "-X", "utf8", "scripts/print_openapi.py"], {
      encoding: "utf8",
      maxBuffer: Infinity,
      stdio: ["ignore", "pipe", "inherit"],
    });
  } catch {
    console.error(`${program} failed. Install uv, or set QUIETUS_PYTHON to a Python with quietus[server].`);
    process.exit(1);
  }
}

for (const folder of ["dist", "generated"]) {
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder);
}
const document = openapiDocument();
const types = await openapiTS(JSON.parse(document), {
  transform: (schema) => (schema.format === "binary" ? BLOB : undefined),
});
writeFileSync("dist/openapi.json", document);
writeFileSync("generated/openapi.ts", astToString(types));
copyFileSync(VERIFIER, "generated/verifier.mjs");
execFileSync(process.execPath, ["node_modules/typescript/bin/tsc"], { stdio: "inherit" });
copyFileSync(VERIFIER, "dist/generated/verifier.mjs"); // The very file of the browser's page, not tsc's reprint.
copyFileSync("../LICENSE", "dist/LICENSE");
