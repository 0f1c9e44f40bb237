import { SealpostError } from "../errors/errors.ts";

export const MAX_VALIDATION_ERRORS = 20;

export interface ValidationError {
  path: PropertyKey[];
  /** What is wrong, and how to fix it. */
  text: string;
}

interface Inheritance {
  keys: PropertyKey[];
  parent: CatalogLocation;
}

/** A path in the catalog. All locations share `errors`, so that one apply reports every validation error. */
export class CatalogLocation {
  readonly errors: ValidationError[];
  readonly path: PropertyKey[];
  readonly #inheritance: Inheritance | undefined;

  constructor(errors: ValidationError[] = [], path: PropertyKey[] = [], inheritance?: Inheritance) {
    this.errors = errors;
    this.path = path;
    this.#inheritance = inheritance;
  }

  getChild(...keys: PropertyKey[]): CatalogLocation {
    if (this.#inheritance?.keys.includes(keys[0] ?? "")) return this.#inheritance.parent.getChild(...keys);
    return new CatalogLocation(this.errors, [...this.path, ...keys]);
  }

  /** Returns the same location, except that its children named in `keys` resolve under `parent`. */
  inheritFrom(keys: PropertyKey[], parent: CatalogLocation): CatalogLocation {
    return new CatalogLocation(this.errors, this.path, { keys, parent });
  }

  addError(text: string): undefined {
    this.errors.push({ path: this.path, text });
  }

  /** Returns the result of `validate`. If that throws a `SealpostError`, reports it here and returns undefined. */
  catchError<T>(validate: () => T): T | undefined {
    try {
      return validate();
    } catch (error) {
      if (!(error instanceof SealpostError)) throw error;
      return this.addError(`${error.message} ${error.hint}`);
    }
  }
}
