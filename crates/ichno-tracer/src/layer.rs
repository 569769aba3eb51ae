//! A bridge from the `tracing` crate.

use std::fmt::Debug;

use ichno_ring::class::Describer;
use tracing_core::field::{Field as Key, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, Metadata, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use crate::site::{emit, find_class, is_recorded};
use crate::{Bytes, Field, Level};

/// Records `tracing`'s events and spans.
///
/// An event is named `TARGET:NAME`, or `TARGET:event` if it has no name of its own. Entering and
/// leaving a span are `TARGET:NAME_begin`, with the span's fields, and `TARGET:NAME_end`.
///
/// Unlike the macros, it allocates, and looks up the class of each event.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry().with(ichno_tracer::Layer::new()).init();
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Layer;

impl Layer {
    /// A layer that does nothing unless the program is being recorded.
    pub fn new() -> Self {
        Self
    }
}

/// `tracing` tells a field's type only with its value.
#[derive(Default)]
struct Values(Vec<RecordedField>);

struct RecordedField {
    name: &'static str,
    describe: fn(&[u8], &mut Describer<'_>),
    bytes: Vec<u8>,
}

impl Values {
    fn set<T: Field + ?Sized>(&mut self, key: &Key, value: &T) {
        let mut bytes = vec![0; value.size()];
        let mut payload = crate::field::Payload(&mut bytes);
        value.write(&mut payload);
        let unused = payload.0.len();
        bytes.truncate(bytes.len() - unused);
        self.0.retain(|old| old.name != key.name());
        self.0.push(RecordedField { name: key.name(), describe: T::describe, bytes });
    }

    fn emit(&self, metadata: &Metadata<'_>, name: &str, suffix: &str) {
        let level = match *metadata.level() {
            tracing_core::Level::ERROR => Level::Error,
            tracing_core::Level::WARN => Level::Warning,
            tracing_core::Level::INFO => Level::Info,
            _ => Level::Debug,
        };
        let class = find_class(&|out| {
            out.event(&[metadata.target(), ":", name, suffix].map(str::as_bytes), level as u8);
            for value in &self.0 {
                (value.describe)(value.name.as_bytes(), out);
            }
        });
        if let Some(class) = class {
            let size = self.0.iter().map(|value| value.bytes.len()).sum();
            emit(class, size, |out| {
                for value in &self.0 {
                    out.put(&value.bytes);
                }
            });
        }
    }
}

impl Visit for Values {
    fn record_f64(&mut self, key: &Key, value: f64) {
        self.set(key, &value);
    }

    fn record_i64(&mut self, key: &Key, value: i64) {
        self.set(key, &value);
    }

    fn record_u64(&mut self, key: &Key, value: u64) {
        self.set(key, &value);
    }

    fn record_bool(&mut self, key: &Key, value: bool) {
        self.set(key, &value);
    }

    fn record_str(&mut self, key: &Key, value: &str) {
        self.set(key, value);
    }

    fn record_bytes(&mut self, key: &Key, value: &[u8]) {
        self.set(key, &Bytes(value));
    }

    fn record_debug(&mut self, key: &Key, value: &dyn Debug) {
        self.set(key, &*format!("{value:?}"));
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Layer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if is_recorded() {
            let mut values = Values::default();
            event.record(&mut values);
            // The default name is `event FILE:LINE`.
            let name = Some(event.metadata().name()).filter(|name| !name.starts_with("event "));
            values.emit(event.metadata(), name.unwrap_or("event"), "");
        }
    }

    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id).filter(|_| is_recorded()) {
            let mut values = Values::default();
            attributes.record(&mut values);
            span.extensions_mut().replace(values);
        }
    }

    fn on_record(&self, id: &Id, record: &Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(values) = span.extensions_mut().get_mut::<Values>()
        {
            record.record(values);
        }
    }

    fn on_enter(&self, id: &Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(values) = span.extensions().get::<Values>()
        {
            values.emit(span.metadata(), span.name(), "_begin");
        }
    }

    fn on_exit(&self, id: &Id, context: Context<'_, S>) {
        // A span that was made before any recorder came has no beginning.
        if let Some(span) =
            context.span(id).filter(|span| span.extensions().get::<Values>().is_some())
        {
            Values::default().emit(span.metadata(), span.name(), "_end");
        }
    }
}
