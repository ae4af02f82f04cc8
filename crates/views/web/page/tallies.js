// Counts by node or by function.

/** A tally has these two numbers for each run. Only a comparison has more than one. */
export const [SAMPLES, WEIGHT, RUN] = [0, 1, 2];

export class Tallies {
  /**
   * @param {number} count
   * @param {number} runs
   */
  constructor(count, runs) {
    this.width = runs * RUN;
    this.numbers = new Float64Array(count * this.width);
  }

  /** @param {number} index */
  at(index) {
    return this.numbers.subarray(index * this.width, (index + 1) * this.width);
  }

  /**
   * @param {number} index
   * @param {Tallies} source
   * @param {number} sourceIndex
   */
  add(index, source, sourceIndex) {
    const { width, numbers } = this;
    for (let field = 0; field < width; field++) numbers[index * width + field] += source.numbers[sourceIndex * width + field];
  }

  /**
   * Whether it has samples.
   * @param {number} index
   */
  has(index) {
    for (let field = SAMPLES; field < this.width; field += RUN) {
      if (this.numbers[index * this.width + field] > 0) return true;
    }
    return false;
  }

  /**
   * Of the stacks that pass through each node, where these are of those that end there.
   * @param {Uint32Array} parent
   */
  accumulated(parent) {
    const total = new Tallies(parent.length, this.width / RUN);
    total.numbers.set(this.numbers);
    for (let node = parent.length - 1; node > 0; node--) total.add(parent[node], total, node);
    return total;
  }
}
