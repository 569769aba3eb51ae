//! JSON values that remember where they stand, so that an error can show its line.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use crate::limits;
use crate::read::{Error, Result};

/// A field class takes up to three levels of JSON: itself, its member list and a member.
const DEPTH: usize = 3 * limits::NESTING + 16;

#[derive(Debug)]
pub(super) struct Node<'a> {
    /// The offset of the nearest string, which is mostly the property's name.
    pub at: usize,
    pub value: Json<'a>,
}

#[derive(Debug)]
pub(super) enum Json<'a> {
    Null,
    Integer(i128),
    String(Cow<'a, str>),
    Array(Vec<Node<'a>>),
    Object(Vec<(Cow<'a, str>, Node<'a>)>),
    /// Booleans and reals, which only attributes hold.
    Other,
}

impl<'a> Node<'a> {
    /// Parses the fragment at `range` of `text`.
    pub fn parse(text: &'a str, range: std::ops::Range<usize>) -> Result<Self> {
        let fragment = &text[range.clone()];
        let mut parser = serde_json::Deserializer::from_str(fragment);
        parser.disable_recursion_limit();
        let node = Seed { text, at: range.start, depth: 0 }.deserialize(&mut parser);
        node.and_then(|node| parser.end().map(|()| node)).map_err(|error| {
            if error.is_eof() && range.end == text.len() {
                return Error::cut(range.end, "a fragment");
            }
            let lines = fragment.split_inclusive('\n').take(error.line().saturating_sub(1));
            let at = range.start + lines.map(str::len).sum::<usize>() + error.column();
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            Error::new(at.saturating_sub(1), format!("bad JSON: {cause}"))
        })
    }

    pub fn expected(&self, what: &str) -> Error {
        Error::new(self.at, format!("expected {what}"))
    }

    pub fn text(&self) -> Result<&str> {
        let Json::String(text) = &self.value else { return Err(self.expected("a string")) };
        Ok(text)
    }

    pub fn string(&self) -> Result<String> {
        self.text().map(str::to_owned)
    }

    pub fn integer(&self) -> Result<i128> {
        let Json::Integer(value) = self.value else {
            return Err(self.expected("an integer of at most 64 bits"));
        };
        Ok(value)
    }

    pub fn unsigned(&self) -> Result<u64> {
        u64::try_from(self.integer()?).map_err(|_| self.expected("an integer of at least 0"))
    }

    pub fn array(&self) -> Result<&[Self]> {
        let Json::Array(items) = &self.value else { return Err(self.expected("an array")) };
        Ok(items)
    }

    pub fn entries(&self) -> Result<&[(Cow<'a, str>, Self)]> {
        let Json::Object(entries) = &self.value else { return Err(self.expected("an object")) };
        Ok(entries)
    }

    pub fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text()?;
        let found = choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value);
        found.ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.expected(&format!("one of {}, not `{text}`", names.join(", ")))
        })
    }

    /// Reads an object with `read`, and rejects any property that it did not ask for.
    pub fn object<'n, T>(&'n self, read: impl FnOnce(&mut Object<'n>) -> Result<T>) -> Result<T> {
        let unread = self.entries()?.iter().map(|(name, node)| (&**name, node)).collect();
        let mut object = Object { at: self.at, unread };
        let value = read(&mut object)?;
        match object.unread.first() {
            Some((name, node)) => Err(Error::new(node.at, format!("unexpected property `{name}`"))),
            None => Ok(value),
        }
    }
}

pub(super) struct Object<'n> {
    pub at: usize,
    unread: Vec<(&'n str, &'n Node<'n>)>,
}

impl<'n> Object<'n> {
    pub fn get<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&'n Node<'n>) -> Result<T>,
    ) -> Result<Option<T>> {
        let position = self.unread.iter().position(|(key, _)| *key == name);
        position.map(|position| read(self.unread.remove(position).1)).transpose()
    }

    pub fn require<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&'n Node<'n>) -> Result<T>,
    ) -> Result<T> {
        self.get(name, read)?.ok_or_else(|| Error::new(self.at, format!("`{name}` is missing")))
    }

    /// Takes the two properties that any fragment or class may have, and returns `attributes`.
    pub fn attributes(&mut self) -> Result<Option<&'n Node<'n>>> {
        // An extension may change the meaning of any byte, so a reader must know it or stop.
        self.get("extensions", |node| match node.entries()?.first() {
            Some((name, _)) => Err(Error::new(node.at, format!("unknown extension `{name}`"))),
            None => Ok(()),
        })?;
        self.get("attributes", |node| node.entries().map(|_| node))
    }
}

#[derive(Clone, Copy)]
struct Seed<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Seed<'a> {
    fn node<E>(self, value: Json<'a>) -> Result<Node<'a>, E> {
        Ok(Node { at: self.at, value })
    }

    fn inner<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == DEPTH {
            let limit = limits::NESTING;
            return Err(E::custom(format!("fields nest past the limit of {limit} levels")));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }
}

impl<'a> DeserializeSeed<'a> for Seed<'a> {
    type Value = Node<'a>;

    fn deserialize<D: de::Deserializer<'a>>(self, parser: D) -> Result<Node<'a>, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Seed<'a> {
    type Value = Node<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Node<'a>, E> {
        self.node(Json::Null)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Node<'a>, E> {
        self.node(Json::Other)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Node<'a>, E> {
        self.node(Json::Other)
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node<'a>, E> {
        self.node(Json::Integer(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node<'a>, E> {
        self.node(Json::Integer(value.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Node<'a>, E> {
        self.node(Json::String(text.to_owned().into()))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Node<'a>, E> {
        let at = text.as_ptr().addr() - self.text.as_ptr().addr();
        Ok(Node { at, value: Json::String(text.into()) })
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<Node<'a>, A::Error> {
        let inner = self.inner()?;
        let mut nodes = Vec::new();
        while let Some(node) = items.next_element_seed(inner)? {
            nodes.push(node);
        }
        self.node(Json::Array(nodes))
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut items: A) -> Result<Node<'a>, A::Error> {
        let inner = self.inner()?;
        let mut entries = Vec::new();
        while let Some(Node { at, value: Json::String(name) }) = items.next_key_seed(inner)? {
            if entries.is_empty() {
                self.at = at;
            }
            entries.push((name, items.next_value_seed(Seed { at, ..inner })?));
        }
        self.node(Json::Object(entries))
    }
}
