//! The parts of a line that depend only on the event's class.

use ichno_ctf::decode::FlatStart;
use ichno_ctf::model::{EventRecordClass, FieldClass, Scope, TraceClass};
use ichno_stream::Trace;

use super::direct::Direct;
use super::style::{EVENT_NAME, Style, UNKNOWN};
use super::template::{Builder, Template};
use crate::buffer::Literal;

const LOG_LEVELS: [&str; 15] = [
    "EMERG",
    "ALERT",
    "CRIT",
    "ERR",
    "WARNING",
    "NOTICE",
    "INFO",
    "DEBUG_SYSTEM",
    "DEBUG_PROGRAM",
    "DEBUG_PROCESS",
    "DEBUG_MODULE",
    "DEBUG_UNIT",
    "DEBUG_FUNCTION",
    "DEBUG_LINE",
    "DEBUG",
];

/// What the usual event needs comes first, to share cache lines.
#[repr(C)]
pub(super) struct Layout {
    /// From the end of the time to the end of the event's name.
    pub header: Literal,
    pub direct: Option<(FlatStart, Direct)>,
    pub packet_context: Option<Template>,
    pub common_context: Option<Template>,
    pub specific_context: Option<Template>,
    pub payload: Option<Template>,
}

impl Layout {
    pub fn new(style: &Style, trace: &Trace, class: usize) -> Self {
        let event = &trace.class().events[class];
        let stream = &trace.class().streams[event.stream];
        let mut separator = "";
        let mut template = |scope: Scope, root: &Option<FieldClass>| {
            let opening = separator.to_owned() + &style.label(style.names.scope, scope.tsdl_name());
            let template =
                Builder::new(style, &trace.plan, scope).root(&opening, root.as_ref()?)?;
            separator = ", ";
            Some(template)
        };
        let layout = Self {
            direct: None,
            header: Literal::new(header(style, trace.class(), event, stream.clock.is_some())),
            packet_context: template(Scope::PacketContext, &stream.packet_context),
            common_context: template(Scope::CommonContext, &stream.common_context),
            specific_context: template(Scope::SpecificContext, &event.specific_context),
            payload: template(Scope::Payload, &event.payload),
        };
        let direct = trace.plan.flat_payload(class).and_then(|(start, flat)| {
            Some((start, Direct::new(layout.payload.as_ref()?, event.payload.as_ref()?, &flat)?))
        });
        Self { direct, ..layout }
    }
}

/// Babeltrace names a trace after its host.
pub(super) fn trace_name(trace: &TraceClass) -> &str {
    trace.environment_text("hostname").unwrap_or_default()
}

/// The separators are Babeltrace's, oddities included.
fn header(style: &Style, trace: &TraceClass, event: &EventRecordClass, has_time: bool) -> String {
    let named = style.names.header;
    let show = style.fields;
    let comma = if named && has_time { ", " } else { "" };
    let mut text = String::from(if has_time && style.delta && !named { ") " } else { "" });
    if show.trace {
        text.extend([
            comma,
            &style.label(named, "trace"),
            trace_name(trace),
            if named { ", " } else { "" },
        ]);
    }
    let entry = |key| trace.environment.get(key).map(ToString::to_string);
    let level = event.log_level.map(|n| format!("TRACE_{} ({n})", LOG_LEVELS[usize::from(n)]));
    let fields = [
        (show.hostname, "trace:hostname", entry("hostname")),
        (show.domain, "trace:domain", entry("domain")),
        (show.procname, "trace:procname", entry("procname")),
        (show.vpid, "trace:vpid", entry("vpid").map(|vpid| format!("({vpid})"))),
        (show.log_level, "loglevel", level),
        (show.emf_uri, "model.emf.uri", event.emf_uri.clone()),
    ];
    let shown: Vec<_> = (fields.into_iter().filter(|(shown, ..)| *shown))
        .filter_map(|(_, name, value)| {
            Some(format!("{comma}{}{}", style.label(named, name), value?))
        })
        .collect();
    text += &shown.join(if named { "" } else { ":" });
    let name = match &event.name {
        Some(name) => style.paint(EVENT_NAME, name),
        None => style.paint(UNKNOWN, "<unknown>"),
    };
    let space = if named || shown.is_empty() { "" } else { " " };
    text.extend([
        space,
        comma,
        &style.label(named, "name"),
        &name,
        if named { ", " } else { ": " },
    ]);
    text
}
