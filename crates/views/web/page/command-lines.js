// Cutting command lines down to what tells one run of a program from the others.

/** A line of at most so many characters stays whole. */
const SHORT_LINE = 28;
const MOST_WORDS = 3;

/** @param {string} path */
const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** @param {string} word */
const isFile = (word) => /^[^-][^=]*\.[A-Za-z][\w+]*$/.test(word);

/** The kinds of words that may name a run, the most telling first. @type {((word: string) => boolean)[]} */
const TELLING = [
  // Not what a compiler writes or a linker takes.
  (word) => isFile(word) && !/\.(o|d|a|so|obj)$/.test(word),
  (word) => !word.startsWith("-") && !word.includes("="),
  () => true,
];

/**
 * The program, and its arguments but for temporary files. Files lose their folders.
 * @param {string} line
 */
function parse(line) {
  const [path, ...all] = line.trim().split(" ");
  const lasting = all.filter((word) => word !== "" && !/(^|=)\/tmp\/[^/]*$/.test(word));
  const program = baseName(path);
  return { program, whole: [program, ...all].join(" "), words: [...new Set(lasting.map((word) => (isFile(word) ? baseName(word) : word)))] };
}

/**
 * `cc1 -quiet -I inc src/big.c -o /tmp/cc1x.s` is `cc1 big.c`: the program, and those of its arguments that the fewest
 * of its other runs have.
 * @param {string[]} lines
 */
export function shortCommands(lines) {
  const runs = lines.map(parse);
  /** By program and word. @type {Map<string, number>} */
  const uses = new Map();
  for (const { program, words } of runs) {
    for (const word of words) uses.set(`${program} ${word}`, (uses.get(`${program} ${word}`) ?? 0) + 1);
  }
  return runs.map(({ program, whole, words }) => {
    if (whole.length <= SHORT_LINE) return whole;
    const counts = words.map((word) => uses.get(`${program} ${word}`) ?? 0);
    const fewest = Math.min(...counts);
    const own = words.filter((_, index) => counts[index] === fewest);
    const telling = TELLING.map((isWanted) => own.filter(isWanted)).find((found) => found.length > 0) ?? [];
    return [program, ...telling.slice(0, MOST_WORDS)].join(" ");
  });
}
