//! CTF 1.8's Trace Stream Description Language, by recursive descent. This file reads the blocks.

mod lexer;
mod roles;
mod scalars;
mod syntax;
mod types;

use std::collections::{HashMap, HashSet};

use lexer::Token;
use syntax::{Attribute, AttributeValue, Attributes, Tokens};
use types::Lexical;
pub(crate) use types::is_identifier;

use super::budget::Budget;
use super::{Error, Result, locate};
use crate::model::*;

/// Returns the trace class and, where the text is cut short, the error that says so.
pub(super) fn parse(text: &str) -> Result<(TraceClass, Option<Error>)> {
    let mut parser = Parser {
        tokens: Tokens::new(text),
        native: native_byte_order(text).unwrap_or(ByteOrder::Little),
        scopes: vec![Lexical::default()],
        depth: 0,
        budget: Budget::new(text),
        trace: TraceClass::default(),
        trace_at: None,
        streams: Vec::new(),
        events: Vec::new(),
    };
    let mut cut = None;
    while cut.is_none() && !parser.tokens.at_end() {
        match parser.declaration().map_err(|error| parser.tokens.blame(error)) {
            Err(error) if error.is_cut => cut = Some(error),
            other => other?,
        }
    }
    match parser.finish() {
        Ok(trace) => Ok((trace, cut)),
        Err(error) => Err(cut.unwrap_or(error)),
    }
}

/// Aliases use the trace's byte order before the `trace` block gives it.
fn native_byte_order(text: &str) -> Option<ByteOrder> {
    let mut tokens = Tokens::new(text);
    let mut depth = 0_usize;
    let mut in_trace = false;
    loop {
        let token = tokens.token;
        tokens.advance();
        match token {
            Token::End => return None,
            Token::Symbol("{") => depth += 1,
            Token::Symbol("}") => depth = depth.saturating_sub(1),
            Token::Word(word) if depth == 0 => in_trace = word == "trace",
            Token::Word("byte_order") if in_trace && depth == 1 && tokens.eat("=") => {
                return tokens.attribute(String::new()).ok()?.byte_order().ok()?;
            }
            _ => {}
        }
    }
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    native: ByteOrder,
    scopes: Vec<Lexical<'a>>,
    /// Type specifiers being parsed inside one another.
    depth: usize,
    budget: Budget,
    trace: TraceClass,
    trace_at: Option<usize>,
    /// Streams and events wait for the end, with their offsets, as they may come in any order.
    streams: Vec<(DataStreamClass, usize)>,
    events: Vec<(EventRecordClass, Option<u64>, usize)>,
}

struct Block {
    attributes: Attributes,
    roots: HashMap<String, FieldClass>,
}

impl Parser<'_> {
    fn declaration(&mut self) -> Result<()> {
        if self.alias()? || self.tagged_declaration()? {
            return Ok(());
        }
        let Token::Word(kind @ ("trace" | "env" | "clock" | "stream" | "event" | "callsite")) =
            self.tokens.token
        else {
            return Err(self.tokens.expected("a declaration"));
        };
        self.tokens.advance();
        let block = self.block(kind == "env")?;
        match kind {
            "trace" => self.trace_block(block),
            "env" => self.environment_block(block),
            "clock" => self.clock_block(&block.attributes),
            "stream" => self.stream_block(block),
            "event" => self.event_block(block),
            _ => Ok(()),
        }?;
        // Checked last, so that faults in a whole final block are not taken for a cut.
        self.tokens.expect(";")
    }

    /// Where names `may_repeat`, the last value counts.
    fn block(&mut self, may_repeat: bool) -> Result<Block> {
        let attributes = Attributes::new(self.tokens.at);
        let mut block = Block { attributes, roots: HashMap::new() };
        self.tokens.expect("{")?;
        self.scopes.push(Lexical::default());
        while !self.tokens.eat("}") {
            if self.alias()? || self.tagged_declaration()? {
                continue;
            }
            let at = self.tokens.at;
            let name = self.tokens.path()?.join(".");
            if self.tokens.eat(":=") {
                let root = self.specifier(false)?.class;
                if !matches!(root, FieldClass::Structure { .. }) {
                    return Err(Error::new(at, format!("`{name}` must be a structure")));
                }
                if block.roots.insert(name.clone(), root).is_some() {
                    return Err(Error::new(at, format!("`{name}` is set twice")));
                }
            } else {
                self.tokens.expect("=")?;
                if may_repeat {
                    block.attributes.all.remove(&name);
                }
                block.attributes.insert(self.tokens.attribute(name)?)?;
            }
            self.tokens.expect(";")?;
        }
        self.scopes.pop();
        Ok(block)
    }

    fn trace_block(&mut self, Block { attributes, mut roots }: Block) -> Result<()> {
        if self.trace_at.replace(attributes.at).is_some() {
            return Err(Error::new(attributes.at, "there are two `trace` blocks"));
        }
        let major = attributes.require("major", Attribute::unsigned)?;
        let minor = attributes.require("minor", Attribute::unsigned)?;
        // GstShark writes CTF 1.8 and calls it 1.3.
        if !matches!((major, minor), (1, 3 | 8)) {
            return Err(Error::new(attributes.at, format!("version {major}.{minor} is not 1.8")));
        }
        attributes
            .require("byte_order", |a| a.byte_order()?.ok_or_else(|| a.invalid("le or be")))?;
        self.trace.uuid = attributes.get("uuid", Attribute::uuid)?;
        self.trace.identity.uid = self.trace.uuid.map(|uuid| uuid.to_string());
        self.trace.packet_header = roots.remove("packet.header");
        let header = self.trace.packet_header.as_mut();
        header.map_or(Ok(()), |header| roles::assign_packet_header(header, attributes.at))
    }

    fn environment_block(&mut self, block: Block) -> Result<()> {
        for (key, attribute) in block.attributes.all {
            let value = match attribute.value {
                AttributeValue::Integer(value) => EnvironmentValue::Integer(value),
                AttributeValue::Text(text) => EnvironmentValue::Text(text),
            };
            self.trace.environment.insert(key, value);
        }
        Ok(())
    }

    fn clock_block(&mut self, attributes: &Attributes) -> Result<()> {
        let mut clock = ClockClass::new(&attributes.require("name", Attribute::text)?);
        let positive = |a: &Attribute| match a.unsigned()? {
            0 => Err(a.invalid("above 0")),
            frequency => Ok(frequency),
        };
        clock.frequency = attributes.get("freq", positive)?.unwrap_or(clock.frequency);
        clock.identity.name = Some(clock.id.clone());
        clock.identity.uid = attributes.get("uuid", Attribute::uuid)?.map(|uuid| uuid.to_string());
        clock.description = attributes.get("description", Attribute::text)?;
        clock.offset_seconds = attributes.get("offset_s", Attribute::integer)?.unwrap_or(0);
        clock.offset_cycles = attributes.get("offset", Attribute::integer)?.unwrap_or(0);
        clock.unix_epoch = attributes.get("absolute", Attribute::boolean)?.unwrap_or(false);
        clock.precision = attributes.get("precision", Attribute::unsigned)?;
        self.trace.clocks.push(clock);
        Ok(())
    }

    fn stream_block(&mut self, Block { attributes, mut roots }: Block) -> Result<()> {
        let stream = DataStreamClass {
            id: attributes.get("id", Attribute::unsigned)?.unwrap_or(0),
            clock: None,
            packet_context: roots.remove("packet.context"),
            event_header: roots.remove("event.header"),
            common_context: roots.remove("event.context"),
        };
        self.streams.push((stream, attributes.at));
        Ok(())
    }

    fn event_block(&mut self, Block { attributes, mut roots }: Block) -> Result<()> {
        let level = attributes.get("loglevel", Attribute::integer)?;
        let event = EventRecordClass {
            id: attributes.get("id", Attribute::unsigned)?.unwrap_or(0),
            stream: 0,
            name: attributes.get("name", Attribute::text)?,
            log_level: level.filter(|n| (0..LOG_LEVELS.len() as i128).contains(n)).map(|n| n as u8),
            emf_uri: attributes.get("model.emf.uri", Attribute::text)?,
            specific_context: roots.remove("context"),
            payload: roots.remove("fields"),
        };
        self.events.push((event, attributes.get("stream_id", Attribute::unsigned)?, attributes.at));
        Ok(())
    }

    fn finish(self) -> Result<TraceClass> {
        let Self { mut trace, trace_at, mut streams, events, .. } = self;
        let trace_at = trace_at.ok_or_else(|| Error::new(0, "there is no `trace` block"))?;
        // LTTng's offset is to the epoch, though it does not call its clock absolute.
        if trace.environment_text("tracer_name").is_some_and(|name| name.starts_with("lttng")) {
            for clock in trace.clocks.iter_mut() {
                clock.unix_epoch = true;
            }
        }
        let declared: HashSet<String> = trace.clocks.iter().map(|clock| clock.id.clone()).collect();
        let check_clocks = |roots: &[&Option<FieldClass>], at| check_clocks(roots, &declared, at);

        if streams.is_empty() {
            streams.push((DataStreamClass::default(), trace_at));
        }
        let mut positions = HashMap::new();
        for (mut stream, at) in streams {
            if positions.insert(stream.id, trace.streams.len()).is_some() {
                return Err(Error::new(at, format!("two streams have the id {}", stream.id)));
            }
            let roots = [&stream.packet_context, &stream.event_header, &stream.common_context];
            check_clocks(&roots, at)?;
            roles::assign_stream(&mut stream, &mut trace.clocks, at)?;
            trace.streams.push(stream);
        }

        let mut ids = HashSet::new();
        for (mut event, stream_id, at) in events {
            event.stream = match stream_id {
                Some(id) => *(positions.get(&id))
                    .ok_or_else(|| Error::new(at, format!("no stream has the id {id}")))?,
                None if trace.streams.len() == 1 && trace.streams[0].id == 0 => 0,
                None => return Err(Error::new(at, "this event needs a `stream_id`")),
            };
            if !ids.insert((event.stream, event.id)) {
                return Err(Error::new(at, format!("two events have the id {}", event.id)));
            }
            check_clocks(&[&event.specific_context, &event.payload], at)?;
            trace.events.push(event);
        }
        locate::resolve(&mut trace)?;
        Ok(trace)
    }
}

fn check_clocks(
    roots: &[&Option<FieldClass>],
    declared: &HashSet<String>,
    at: usize,
) -> Result<()> {
    let mut unknown = None;
    for root in roots.iter().copied().flatten() {
        root.walk(&mut |class| match class {
            FieldClass::Integer(IntegerClass { mapped_clock: Some(name), .. })
                if !declared.contains(&**name) =>
            {
                unknown = Some(name);
            }
            _ => {}
        });
    }
    unknown.map_or(Ok(()), |name| Err(Error::new(at, format!("no clock is named `{name}`"))))
}
