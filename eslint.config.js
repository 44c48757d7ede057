import js from "@eslint/js";
import globals from "globals";

const pages = "crates/tidegate-lab/src/pages/**";

export default [
  { ignores: ["target/", "**/target/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { ignores: [pages], languageOptions: { globals: globals.node } },
  {
    files: [`${pages}/*.js`],
    languageOptions: { globals: globals.browser },
    rules: {
      // The pages show names and paths that come from users.
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property, message: "Use dom.js." })),
      ],
    },
  },
];
