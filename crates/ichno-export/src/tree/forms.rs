//! The two forms of a tree: lines for people, and JSON.

use std::io::Write;

use ichno_analysis::units::duration;
use ichno_model::{Entities, Thread};
use serde_json::json;

use crate::buffer::Buffer;
use crate::clock::{Clock, TimeFormat};

/// Deeper calls are indented no further.
const INDENTS: usize = 60;

/// The beginning of a call, or an event.
pub struct Start<'a> {
    pub time: i64,
    pub name: &'a str,
    pub fields: &'a [u8],
    pub depth: usize,
    /// Nothing comes before it inside its caller.
    pub is_first: bool,
}

pub struct End<'a> {
    pub name: &'a str,
    pub depth: usize,
    pub time: Option<i64>,
    pub duration_ns: Option<u64>,
    pub fields: Option<&'a [u8]>,
    pub remark: Option<&'static str>,
    pub states: Vec<(&'static str, u64)>,
}

pub trait Form: Send {
    /// What comes before the threads, between two, and after them.
    const FRAME: [&'static str; 3];
    /// A thread's text is followed by this.
    const THREAD_END: &'static str;
    /// Deeper calls are left out.
    const DEPTH: usize;

    fn thread(&self, thread: &Thread, entities: &Entities) -> String;
    fn event(&mut self, event: &Start<'_>, out: &mut Vec<u8>);
    fn open(&mut self, call: &Start<'_>, out: &mut Vec<u8>);
    fn close(&mut self, end: &End<'_>, out: &mut Vec<u8>);

    /// A call with nothing inside it.
    fn leaf(&mut self, call: &Start<'_>, end: &End<'_>, out: &mut Vec<u8>) {
        self.open(call, out);
        self.close(end, out);
    }
}

fn host<'a>(thread: &Thread, entities: &'a Entities) -> Option<&'a str> {
    entities.has_several_hosts().then(|| &*entities.run(thread.run).host_label)
}

pub struct Lines {
    clock: Clock,
    /// The last time that was written.
    time: Buffer,
}

impl Lines {
    pub fn new(format: TimeFormat) -> Self {
        Self { clock: Clock::new(format, ""), time: Buffer::default() }
    }

    fn margin(
        &mut self,
        time: Option<i64>,
        duration_ns: Option<u64>,
        depth: usize,
        out: &mut Vec<u8>,
    ) {
        if let Some(time) = time {
            self.time.clear();
            self.clock.write(&mut self.time, time, |_| {});
            out.extend_from_slice(self.time.as_bytes());
        } else {
            out.resize(out.len() + self.time.len(), b' ');
        }
        let indent = 2 * depth.min(INDENTS);
        _ = write!(out, " {:>9}  {:indent$}", duration_ns.map(duration).unwrap_or_default(), "");
    }

    fn call(call: &Start<'_>, out: &mut Vec<u8>) {
        _ = write!(out, "{}(", printable(call.name));
        out.extend_from_slice(call.fields);
        out.push(b')');
    }

    fn outcome(end: &End<'_>, out: &mut Vec<u8>) {
        if let Some(fields) = end.fields.filter(|fields| !fields.is_empty()) {
            out.extend_from_slice(b" -> ");
            out.extend_from_slice(fields);
        }
        let states = end.states.iter().filter(|(_, ns)| *ns > 0);
        let states = states.map(|(state, ns)| format!("{} {state}", duration(*ns)));
        let remarks = Vec::from_iter(end.remark.map(str::to_owned).into_iter().chain(states));
        if !remarks.is_empty() {
            _ = write!(out, "  [{}]", remarks.join(", "));
        }
        out.push(b'\n');
    }
}

fn printable(text: &str) -> std::borrow::Cow<'_, str> {
    if text.contains(char::is_control) {
        text.escape_debug().to_string().into()
    } else {
        text.into()
    }
}

impl Form for Lines {
    const FRAME: [&'static str; 3] = ["", "\n", ""];
    const THREAD_END: &'static str = "";
    const DEPTH: usize = usize::MAX;

    fn thread(&self, thread: &Thread, entities: &Entities) -> String {
        let tid = thread.tid().filter(|&tid| tid != 0).map(|tid| format!("thread {tid}"));
        let host = host(thread, entities).map(|host| format!("on {host}"));
        let name = Some(thread.name().to_owned()).filter(|name| !name.is_empty());
        format!(
            "{}\n",
            printable(&Vec::from_iter([name, tid, host].into_iter().flatten()).join(", "))
        )
    }

    fn event(&mut self, event: &Start<'_>, out: &mut Vec<u8>) {
        self.margin(Some(event.time), None, event.depth, out);
        _ = write!(
            out,
            "* {}{}",
            printable(event.name),
            if event.fields.is_empty() { "" } else { ": " }
        );
        out.extend_from_slice(event.fields);
        out.push(b'\n');
    }

    fn open(&mut self, call: &Start<'_>, out: &mut Vec<u8>) {
        self.margin(Some(call.time), None, call.depth, out);
        Self::call(call, out);
        out.extend_from_slice(b" {\n");
    }

    fn close(&mut self, end: &End<'_>, out: &mut Vec<u8>) {
        self.margin(end.time, end.duration_ns, end.depth, out);
        _ = write!(out, "}} {}", printable(end.name));
        Self::outcome(end, out);
    }

    fn leaf(&mut self, call: &Start<'_>, end: &End<'_>, out: &mut Vec<u8>) {
        self.margin(Some(call.time), end.duration_ns, call.depth, out);
        Self::call(call, out);
        Self::outcome(end, out);
    }
}

pub struct Json;

impl Json {
    fn start(start: &Start<'_>, [kind, time, fields]: [&str; 3], out: &mut Vec<u8>) {
        let comma = if start.is_first { "" } else { "," };
        _ = write!(
            out,
            "{comma}\n{{\"{kind}\":{},\"{time}\":{},\"{fields}\":",
            json!(start.name),
            start.time
        );
        out.extend_from_slice(if start.fields.is_empty() { b"null" } else { start.fields });
    }
}

impl Form for Json {
    const FRAME: [&'static str; 3] = ["{\"threads\":[", ",", "]}\n"];
    const THREAD_END: &'static str = "]}";
    /// Readers of JSON refuse more.
    const DEPTH: usize = 256;

    fn thread(&self, thread: &Thread, entities: &Entities) -> String {
        let [tid, pid] = [thread.tid(), thread.pid].map(|id| json!(id));
        let [name, host] = [Some(thread.name()), host(thread, entities)].map(|text| json!(text));
        format!("\n{{\"name\":{name},\"tid\":{tid},\"pid\":{pid},\"host\":{host},\"inside\":[")
    }

    fn event(&mut self, event: &Start<'_>, out: &mut Vec<u8>) {
        Self::start(event, ["event", "time_ns", "fields"], out);
        out.push(b'}');
    }

    fn open(&mut self, call: &Start<'_>, out: &mut Vec<u8>) {
        Self::start(call, ["call", "begin_ns", "arguments"], out);
        out.extend_from_slice(b",\"inside\":[");
    }

    fn close(&mut self, end: &End<'_>, out: &mut Vec<u8>) {
        _ = write!(
            out,
            "],\"duration_ns\":{},\"remark\":{},\"result\":",
            json!(end.duration_ns),
            json!(end.remark)
        );
        out.extend_from_slice(end.fields.unwrap_or(b"null"));
        if !end.states.is_empty() {
            let states = end.states.iter().map(|(state, ns)| (format!("{state}_ns"), json!(ns)));
            _ = write!(out, ",\"why\":{}", serde_json::Value::from_iter(states));
        }
        out.push(b'}');
    }
}
