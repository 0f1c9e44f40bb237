/** Maps an index in the output of several decoding passes to the index in the input of the first. */
export class SourceMap {
  /** For each pass, the output index and the input index at which each run of copied bytes starts, alternately. */
  readonly #passes: number[][] = [];
  #runs: number[] = [];

  constructor() {
    this.startPass();
  }

  /** Starts a pass whose input is the output of the previous one. */
  startPass(): void {
    this.#runs = [0, 0];
    this.#passes.push(this.#runs);
  }

  /** Records that the output continues at `outputIndex`, which must not decrease, with the byte at `inputIndex`. */
  addRun(outputIndex: number, inputIndex: number): void {
    this.#runs.push(outputIndex, inputIndex);
  }

  getSourceIndex(outputIndex: number): number {
    return this.#passes.reduceRight(getInputIndex, outputIndex);
  }
}

/** Finds the last of `runs` that starts at or before `outputIndex`, by binary search. */
function getInputIndex(outputIndex: number, runs: number[]): number {
  let low = 0;
  let high = runs.length / 2;
  while (high - low > 1) {
    const middle = (low + high) >>> 1;
    if ((runs[2 * middle] as number) <= outputIndex) low = middle;
    else high = middle;
  }
  return (runs[2 * low + 1] as number) + outputIndex - (runs[2 * low] as number);
}
