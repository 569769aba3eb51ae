//! CTF 1.8 metadata.
//!
//! TSDL goes by names: a field with a role must have that role's name, a variant's options must be
//! named as its tag's labels, and every member name must be a C identifier.

use std::fmt::Write;

use super::WriteError::{self, NeedsCtf2};
use super::names::identifiers;
use crate::model::*;

type Result<T = ()> = std::result::Result<T, WriteError>;

/// Event blocks come last, so more can be appended to the text.
pub fn to_tsdl(trace: &TraceClass) -> Result<String> {
    let mut writer = Writer { text: "/* CTF 1.8 */\n".to_owned(), depth: 0, clock: None };
    writer.block("trace", |w| {
        w.line("major = 1;");
        w.line("minor = 8;");
        w.line("byte_order = le;");
        w.attribute("uuid", trace.uuid.map(|uuid| quote(&uuid.to_string())));
        w.root("packet.header", &trace.packet_header)
    })?;
    writer.block("env", |w| {
        for (key, value) in
            identifiers(trace.environment.keys()).iter().zip(trace.environment.values())
        {
            match value {
                EnvironmentValue::Integer(value) => w.attribute(key, Some(value)),
                EnvironmentValue::Text(text) => w.attribute(key, Some(quote(text))),
            }
        }
        Ok(())
    })?;
    let clock_names = identifiers(trace.clocks.iter().map(|clock| &clock.id));
    for (clock, name) in trace.clocks.iter().zip(&clock_names) {
        writer.block("clock", |w| {
            let uuid = clock.identity.uid.as_deref().filter(|uid| Uuid::try_parse(uid).is_ok());
            w.attribute("name", Some(quote(name)));
            w.attribute("uuid", uuid.map(quote));
            w.attribute("description", clock.description.as_deref().map(quote));
            w.attribute("precision", clock.precision);
            w.attribute("freq", Some(clock.frequency));
            w.attribute("offset_s", Some(clock.offset_seconds));
            w.attribute("offset", Some(clock.offset_cycles));
            w.attribute("absolute", Some(clock.unix_epoch));
            Ok(())
        })?;
    }
    // Babeltrace refuses stream ids where packets cannot name them.
    let header = trace.packet_header.as_ref();
    let has_ids = header.is_some_and(|header| header.find_role(Role::DataStreamClassId).is_some());
    for stream in &trace.streams {
        writer.clock = stream.clock.map(|clock| &*clock_names[clock]);
        writer.block("stream", |w| {
            w.attribute("id", has_ids.then_some(stream.id));
            w.root("packet.context", &stream.packet_context)?;
            w.root("event.header", &stream.event_header)?;
            w.root("event.context", &stream.common_context)
        })?;
    }
    for event in &trace.events {
        writer.block("event", |w| {
            w.attribute("name", event.name.as_deref().map(quote));
            w.attribute("id", Some(event.id));
            w.attribute("stream_id", has_ids.then_some(trace.streams[event.stream].id));
            w.attribute("loglevel", event.log_level);
            w.attribute("model.emf.uri", event.emf_uri.as_deref().map(quote));
            w.root("context", &event.specific_context)?;
            w.root("fields", &event.payload)
        })?;
    }
    Ok(writer.text)
}

struct Writer<'a> {
    text: String,
    depth: usize,
    /// The clock of the stream being written.
    clock: Option<&'a str>,
}

impl Writer<'_> {
    fn line(&mut self, line: &str) {
        self.text.push('\n');
        self.text.extend(std::iter::repeat_n('\t', self.depth));
        self.text.push_str(line);
    }

    fn attribute(&mut self, name: &str, value: Option<impl std::fmt::Display>) {
        if let Some(value) = value {
            self.line(&format!("{name} = {value};"));
        }
    }

    fn braces(&mut self, body: impl FnOnce(&mut Self) -> Result) -> Result {
        self.text.push_str(" {");
        self.depth += 1;
        body(self)?;
        self.depth -= 1;
        self.line("}");
        Ok(())
    }

    fn block(&mut self, kind: &str, body: impl FnOnce(&mut Self) -> Result) -> Result {
        self.line(kind);
        self.braces(body)?;
        self.text.push_str(";\n");
        Ok(())
    }

    fn root(&mut self, name: &str, root: &Option<FieldClass>) -> Result {
        if let Some(root) = root {
            self.line(&format!("{name} := "));
            self.specifier(root)?;
            self.text.push(';');
        }
        Ok(())
    }

    fn member(&mut self, member: &Member) -> Result {
        self.line("");
        let dimensions = self.specifier(&member.class)?;
        self.text += &format!(" {}{dimensions};", member.written_name());
        Ok(())
    }

    /// Writes the type, and returns the dimensions that follow the name.
    fn specifier(&mut self, class: &FieldClass) -> Result<String> {
        match class {
            FieldClass::Integer(integer) => self.integer(integer)?,
            FieldClass::Float { bits, exponent_length } => {
                let layout = layout(bits)?;
                let mantissa = bits.length - exponent_length;
                let digits = format!("exp_dig = {exponent_length}; mant_dig = {mantissa};");
                self.text += &format!("floating_point {{ {digits} {layout} }}");
            }
            FieldClass::String { length: None, encoding: Encoding::Utf8 } => self.text += "string",
            FieldClass::String { length: Some(length), encoding: Encoding::Utf8 } => {
                self.text += "integer { size = 8; align = 8; encoding = UTF8; }";
                return Ok(dimension(length));
            }
            FieldClass::Blob { length, .. } => {
                self.text += "integer { size = 8; align = 8; base = 16; }";
                return Ok(dimension(length));
            }
            FieldClass::Structure { members, minimum_alignment } => {
                self.text += "struct";
                self.braces(|w| members.iter().try_for_each(|member| w.member(member)))?;
                if *minimum_alignment > 1 {
                    self.text += &format!(" align({minimum_alignment})");
                }
            }
            FieldClass::Array { element, length, minimum_alignment, .. } => {
                if *minimum_alignment > element.alignment() {
                    return Err(NeedsCtf2("arrays with an alignment of their own"));
                }
                return Ok(dimension(length) + &self.specifier(element)?);
            }
            FieldClass::Variant { options, selector } => {
                self.text += &format!("variant <{}>", location(selector));
                self.braces(|w| options.iter().try_for_each(|option| w.member(&option.member)))?;
            }
            FieldClass::String { .. } => return Err(NeedsCtf2("UTF-16 or UTF-32 strings")),
            FieldClass::Boolean(_) => return Err(NeedsCtf2("booleans")),
            FieldClass::BitArray { .. } => return Err(NeedsCtf2("bit arrays")),
            FieldClass::Optional { .. } => return Err(NeedsCtf2("optional fields")),
        }
        Ok(String::new())
    }

    fn integer(&mut self, integer: &IntegerClass) -> Result {
        let bits = integer.bits.as_ref().ok_or(NeedsCtf2("variable-length integers"))?;
        let IntegerClass { signed, display_base, .. } = integer;
        let clock = self.clock.filter(|_| integer.roles.iter().any(|role| role.reads_clock()));
        let map = clock.map(|clock| format!(" map = clock.{clock}.value;")).unwrap_or_default();
        let size = bits.length;
        let layout = layout(bits)?;
        let container = format!(
            "integer {{ size = {size}; {layout} signed = {signed}; base = {display_base};{map} }}"
        );
        let Some(mappings) = &integer.mappings else {
            self.text += &container;
            return Ok(());
        };
        self.text += &format!("enum : {container}");
        self.braces(|w| {
            for Mapping { label, ranges } in mappings.all() {
                for (low, high) in ranges {
                    w.line(&format!("{} = {low} ... {high},", quote(label)));
                }
            }
            Ok(())
        })
    }
}

fn layout(bits: &FixedLength) -> Result<String> {
    if bits.reversed {
        return Err(NeedsCtf2("reversed bit order"));
    }
    let order = if bits.byte_order == ByteOrder::Big { "be" } else { "le" };
    Ok(format!("align = {}; byte_order = {order};", bits.alignment))
}

fn dimension(length: &Length) -> String {
    match length {
        Length::Static(length) => format!("[{length}]"),
        Length::Dynamic(key) => format!("[{}]", location(key)),
    }
}

fn location(location: &FieldLocation) -> String {
    let path = location.path.join(".");
    match location.origin {
        Origin::Scope(scope) => format!("{}.{path}", scope.tsdl_name()),
        Origin::Enclosing(_) | Origin::Nearest => path,
    }
}

fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        let _ = match character {
            '"' | '\\' => write!(quoted, "\\{character}"),
            _ if character.is_ascii_control() => write!(quoted, "\\{:03o}", character as u32),
            _ => write!(quoted, "{character}"),
        };
    }
    quoted + "\""
}
