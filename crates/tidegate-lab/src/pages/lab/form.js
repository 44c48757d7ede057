// The scenario's form. Its fields are the query string's, and only what differs from a default is kept.

import { find, html, say } from "../shared/dom.js";

/** @typedef {Record<string, string>} Fields */

export const SETUPS = ["a", "b", "c"];

export class ScenarioForm {
  #form = find("#scenario", HTMLFormElement);
  #add = find("#add", HTMLButtonElement);
  /** @type {Fields} */
  #defaults;
  #setupFields;
  #panels;

  /**
   * @param {{scenario: Fields, setup: Fields}} defaults
   * @param {() => void} changed
   */
  constructor({ scenario, setup }, changed) {
    this.#defaults = { ...scenario };
    this.#setupFields = Object.keys(setup);
    /** @param {() => void} change */
    const then = (change) => () => {
      change();
      this.#reveal();
      changed();
    };
    this.#panels = SETUPS.map((id, index) => {
      for (const [name, value] of Object.entries(setup)) this.#defaults[`${id}.${name}`] = value;
      const panel = makePanel(id);
      find(".remove", HTMLButtonElement, panel).addEventListener("click", then(() => this.#remove(index)));
      return panel;
    });
    find("#setups", HTMLElement).append(...this.#panels);
    this.#add.addEventListener("click", then(() => this.#addSetup()));
    this.#form.addEventListener("input", then(() => {}));
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      changed();
    });
  }

  get setups() {
    return Math.max(1, Math.min(SETUPS.length, parseInt(this.#control("setups").value) || 1));
  }

  /** The scenario as a query string. */
  get query() {
    const query = new URLSearchParams();
    for (const [name, standard] of Object.entries(this.#defaults)) {
      const control = this.#control(name);
      if (control.value !== standard && !control.closest("[hidden]")) query.set(name, control.value);
    }
    return query.toString().replaceAll("%2F", "/");
  }

  /**
   * Fills the form from a query string.
   * @param {string} text
   * @returns {string[]} What it held that the form has no place for.
   */
  load(text) {
    const query = new URLSearchParams(text);
    for (const [name, standard] of Object.entries(this.#defaults)) {
      const control = this.#control(name);
      control.value = query.get(name) ?? standard;
      // A select is emptied by a value that it does not offer.
      if (control instanceof HTMLSelectElement && !control.value) control.value = standard;
      else query.delete(name);
    }
    this.#panels.forEach((panel, index) => (panel.open = index === this.setups - 1));
    this.#reveal();
    return [...query].map(([name, value]) => `${name}=${value}`);
  }

  /**
   * Marks one field as wrong, or none.
   * @param {{field: string | null, message: string} | null} mistake
   * @returns {string | null} The field's label, if the form has it.
   */
  mark(mistake) {
    this.#form.querySelector("#mistake")?.remove();
    for (const control of this.#form.querySelectorAll("[aria-invalid]")) {
      control.removeAttribute("aria-invalid");
      control.removeAttribute("aria-describedby");
    }
    const control = mistake?.field && mistake.field in this.#defaults ? this.#control(mistake.field) : null;
    const label = control?.closest("label");
    if (!mistake || !control || !label) return null;
    control.setAttribute("aria-invalid", "true");
    control.setAttribute("aria-describedby", "mistake");
    control.closest("details")?.setAttribute("open", "");
    label.after(html("p", { id: "mistake" }, mistake.message));
    return label.firstChild?.textContent?.trim() ?? null;
  }

  /** Names each setup, so that a closed panel still says what it holds. @param {string[]} titles */
  describe(titles) {
    titles.forEach((title, index) => say(find(".about", HTMLElement, this.#panels[index]), title));
  }

  /** @param {string} name */
  #control(name) {
    return /** @type {HTMLInputElement | HTMLSelectElement} */ (this.#form.elements.namedItem(name));
  }

  /** @param {number} from @param {number} to */
  #copy(from, to) {
    for (const name of this.#setupFields) {
      this.#control(`${SETUPS[to]}.${name}`).value = this.#control(`${SETUPS[from]}.${name}`).value;
    }
  }

  #addSetup() {
    const added = this.setups;
    this.#copy(added - 1, added);
    this.#control("setups").value = String(added + 1);
    this.#panels.forEach((panel, index) => (panel.open = index === added));
    this.#reveal();
    this.#control(`${SETUPS[added]}.gate`).focus();
  }

  /** @param {number} removed */
  #remove(removed) {
    for (let index = removed + 1; index < this.setups; index++) this.#copy(index, index - 1);
    this.#control("setups").value = String(this.setups - 1);
    this.#panels[Math.min(removed, this.setups - 1)].open = true;
    this.#reveal();
    this.#add.focus();
  }

  /** Shows the fields whose `data-when` conditions hold: `name=value` or `name!=value`. */
  #reveal() {
    for (const label of this.#form.querySelectorAll("label")) {
      const id = label.closest("details")?.dataset.id;
      label.hidden = !(label.dataset.when?.split(" ") ?? []).every((condition) => {
        const [name, wanted] = condition.split(/!?=/);
        const control = this.#control(`${id}.${name}`) ?? this.#control(name);
        return (control.value.trim() === wanted) !== condition.includes("!=");
      });
    }
    this.#panels.forEach((panel, index) => {
      panel.hidden = index >= this.setups;
      find(".remove", HTMLButtonElement, panel).hidden = this.setups === 1;
    });
    this.#add.hidden = this.setups === SETUPS.length;
  }
}

/** One setup's fields, named `id.field`. @param {string} id */
function makePanel(id) {
  const copy = document.importNode(find("#setup", HTMLTemplateElement).content, true);
  const panel = find("details", HTMLDetailsElement, copy);
  panel.dataset.id = id;
  find(".letter", HTMLElement, panel).textContent = id.toUpperCase();
  find("fieldset", HTMLElement, panel).ariaLabel = `Setup ${id.toUpperCase()}`;
  for (const control of panel.querySelectorAll("[name]")) {
    control.setAttribute("name", `${id}.${control.getAttribute("name")}`);
  }
  return panel;
}
