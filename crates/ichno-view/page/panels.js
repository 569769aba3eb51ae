// The parts of the page that are loaded after the first picture, which need not wait for them.

import "./detail.js";
import "./flame.js";
import "./latency.js";
import "./pairs.js";
import "./ros2.js";
import "./sched.js";
import "./search.js";
import "./summary.js";
import "./table.js";
