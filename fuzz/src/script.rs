//! Any text as a filter, and as a script that runs over a small trace.

use std::sync::LazyLock;

use ichno_probe::{Console, Replay};
use ichno_script::{Options, Program, Source, select};
use ichno_stream::Reader;

const BY_HAND: [&str; 6] = [
    r#"function >= 0 && (name__string =~ "^f.*" || !(arg1 % 2)) && -frame < 1.5e3"#,
    r#"global a%[9], s @define twice(x) %( @x @x %) probe oneshot { a[1, "x"] = $1; s <<< @twice(-) 3
       foreach (v = [n, t-] in a[1, *] limit 2) printf("%-5s|%#x|%*d|%.2f\n", t, v, 3, n, 1.5); delete a[1, *] }"#,
    r#"function f:long(n:long) { try { return n < 2 ? 1 / n : f(n - 1) } catch (m) { warn(m) } }
       probe begin(-1), end, error { for (i = 0; i < 3; i++) { if (f(i)) continue; else break } exit() }"#,
    r#"global s probe event("ichno:*") { s[ppfunc()] <<< $frame; log(thread_indent(1) . $$parms) }
       probe end { foreach (k in s @avg+) println(@hist_linear(s[k], 0, 90, 10), @variance(s[k])) }"#,
    r#"probe timer.us(100) ?, never { %( arch == "x86_64" && @1 != "" %? println(substr(@1, 1, 2), strtol("ff", 16),
       str_replace("ab", "a", "c"), tokenize("a b", " "), ctime(0), text_strn("\n\x41", 3, 1)) %: next %) }"#,
    r#"probe p.x = process.function("sum").return { n = @entry($n) } probe p.* { if (sprint(n) =~ "(.)") print(matched(1), $return) }"#,
];

/// Stops reading, as `head` does.
struct Brief(usize);

impl Console for Brief {
    fn write(&mut self, output: &[u8]) -> bool {
        self.0 += output.len();
        self.0 < 1 << 20
    }

    fn warn(&mut self, _: &str) {}
}

pub fn run(input: &[u8]) {
    static READER: LazyLock<Reader> =
        LazyLock::new(|| Reader::open([crate::project("fixtures/1/probed")]).unwrap());
    let text = String::from_utf8_lossy(input);
    if let Ok(reader) = select(READER.clone(), &text) {
        assert!(reader.items().count() <= READER.items().count());
    }
    let source = Source { name: "script".into(), text: text.into() };
    if let Ok(program) = Program::compile(
        source,
        Options { arguments: vec!["7".into()], is_for_trace: true, ..Options::default() },
    ) {
        let mut console = Brief(0);
        let mut replay = Replay::new(&program, &mut console);
        let _ = replay.play(&READER, &mut drop).and_then(|()| replay.finish());
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let own = BY_HAND.map(Vec::from).into_iter().chain([crate::read("examples/timing.stp")]);
    own.chain(crate::files("python/tests/scripts")).collect()
}
