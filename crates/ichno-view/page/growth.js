// Follows a trace that is still being recorded.

import { ask } from "./api.js";
import { find, say } from "./dom.js";
import { extent, jump, state, update, view, watch } from "./state.js";

/** The time that a view of the latest events shows at first. */
const LATEST = 5_000_000_000n;
const live = find("live", HTMLElement);
let isGrowing = false;

const isAtEnd = () => view()[1] >= extent()[1];

function render() {
  say(
    live,
    isGrowing ? (state.view && isAtEnd() ? "● Live, following" : "● Live: go to the latest") : "",
  );
}

/** Has `load` called whenever the server has read more. A view that reaches the trace's end stays there.
 * @param {() => Promise<void>} load */
export async function followGrowth(load) {
  let shown = 0;
  do {
    /** @type {{version: number, is_growing: boolean}} */
    const growth = await ask("growth");
    isGrowing = growth.is_growing;
    if (growth.version !== shown) {
      shown = growth.version;
      const [, end] = extent();
      const held = isAtEnd() ? state.view : null;
      await load();
      const gain = extent()[1] - end;
      if (held && held === state.view) update({ view: [held[0] + gain, held[1] + gain] });
    }
    render();
    await new Promise((done) => setTimeout(done, 250));
  } while (isGrowing);
}

live.onclick = () => {
  const [begin, end] = view();
  const [, last] = extent();
  jump({ view: [last - (state.view ? end - begin : LATEST), last] });
};
watch(["view"], render);
