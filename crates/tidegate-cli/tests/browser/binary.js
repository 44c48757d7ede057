// Running the binary that TIDEGATE names.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

/** Starts the binary, and waits until each of `listeners` has said where it is. */
export async function tidegate(args, ...listeners) {
  const child = spawn(process.env.TIDEGATE ?? "tidegate", args, { stdio: ["ignore", "pipe", "pipe"] });
  const exited = once(child, "exit");
  const stop = async () => {
    child.kill("SIGKILL");
    await exited;
  };
  process.on("exit", stop);
  child.on("exit", () => process.off("exit", stop));
  const urls = {};
  await new Promise((resolve, reject) => {
    let log = "";
    createInterface(child.stderr).on("line", (line) => {
      log += `${line}\n`;
      const [, name, url] = line.match(/(\w+) listening on (http:\/\/[\d.:]+)/) ?? [];
      if (name) urls[name] = url;
      if (listeners.every((listener) => listener in urls)) resolve();
    });
    exited.then(() => reject(new Error(`tidegate ended: ${log}`)), reject);
  });
  return { ...urls, child, stop };
}
