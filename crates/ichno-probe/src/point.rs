//! What a probe point asks for.

use ichno_capture::ProbeKind;
use ichno_script::{Component, Literal, Miss, Point};
use ichno_symbols::dwarf::Line;
use ichno_symbols::{Pattern, alternatives, are_same_parameters, signature, split_parameters};

use crate::errors::PointError;
use crate::kernel::KernelPoint;

pub enum Wanted {
    /// A glob of event names.
    Event(String),
    Code(Code),
    Kernel(KernelPoint),
}

pub struct Code {
    pub process: Option<Literal>,
    pub library: Option<String>,
    pub kind: Kind,
    /// `name@file:line`, or a mark's name.
    pub text: String,
    pub provider: Option<String>,
    pub within: Within,
}

/// What is probed of the functions that match.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Within {
    #[default]
    Themselves,
    /// Each has a glob of names.
    Labels(String),
    Callees(String),
    /// They are entries of the procedure linkage table.
    LinkageTable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A call, or an inlined copy.
    Function,
    Call,
    Inline,
    Return,
    Statement,
    Mark,
}

const FORMS: &str = "there are process(PATH).function(NAME), .statement(\"f@file:line\") and .mark(NAME); kernel.function(NAME) and \
    kernel.trace(NAME); event(NAME), begin, end and timer; and the aliases that -L '*.*' lists";

/// The components of a point that are not yet understood.
pub struct Rest<'a>(pub &'a [Component]);

impl Rest<'_> {
    /// Takes the next one if it has this name, and gives its argument.
    pub fn take(&mut self, name: &str) -> Option<Option<Literal>> {
        let next = self.0.first().filter(|next| next.name == name)?;
        self.0 = &self.0[1..];
        Some(next.argument.clone())
    }

    pub fn has(&mut self, name: &str) -> bool {
        self.take(name).is_some()
    }

    /// As [`take`](Self::take), where the argument is a string.
    pub fn text(&mut self, name: &str) -> Option<String> {
        let Some(Literal::Text(text)) = &self.0.first()?.argument else { return None };
        self.take(name).map(|_| String::from_utf8_lossy(text).into_owned())
    }

    pub fn number(&mut self, name: &str) -> Option<u64> {
        let Some(Literal::Integer(number)) = self.0.first()?.argument else { return None };
        self.take(name).map(|_| number as u64)
    }

    /// What follows a function.
    pub fn end_of_call(&mut self) -> Kind {
        let is_call = self.has("call");
        let kind = if self.has("return") {
            Kind::Return
        } else if is_call || self.has("exported") {
            Kind::Call
        } else if self.has("inline") {
            Kind::Inline
        } else {
            Kind::Function
        };
        // No return probe here has a limit on open calls to raise.
        self.take("maxactive");
        kind
    }
}

impl Wanted {
    pub fn new(point: &Point) -> Result<Self, Miss> {
        let mut rest = Rest(&point.components);
        let wanted = match point.family() {
            "event" => rest.text("event").map(Self::Event),
            "process" => Code::new(&mut rest).map(Self::Code),
            _ => KernelPoint::new(&mut rest).map(Self::Kernel),
        };
        let reason = match rest.0.first().map(|next| &*next.name) {
            Some("counter") => {
                "a perf event cannot be read as a counter\n probe its samples instead".into()
            }
            _ => format!("there is no probe point `{point}`\n {FORMS}"),
        };
        wanted.filter(|_| rest.0.is_empty()).ok_or_else(|| Miss::Absent(point.span.says(reason)))
    }
}

impl Code {
    pub fn function(text: String, kind: Kind) -> Self {
        Self {
            process: None,
            library: None,
            kind,
            text,
            provider: None,
            within: Within::Themselves,
        }
    }

    fn new(rest: &mut Rest<'_>) -> Option<Self> {
        let process = rest.take("process")?;
        let library = rest.text("library");
        let provider = rest.text("provider");
        let (text, kind, within) = if let Some(name) = rest.text("mark") {
            (name, Kind::Mark, Within::Themselves)
        } else if let Some(place) = rest.text("statement") {
            (place, Kind::Statement, Within::Themselves)
        } else if let Some(name) = rest.text("plt").or_else(|| rest.has("plt").then(|| "*".into()))
        {
            (name, if rest.has("return") { Kind::Return } else { Kind::Call }, Within::LinkageTable)
        } else {
            let name = rest.text("function")?;
            let callees = |rest: &mut Rest<'_>| {
                matches!(rest.take("callees")?, None | Some(Literal::Integer(1)))
                    .then(|| "*".into())
            };
            if let Some(label) = rest.text("label") {
                (name, Kind::Statement, Within::Labels(label))
            } else if rest.0.first().is_some_and(|next| next.name.starts_with("callee")) {
                let callee = rest.text("callee").or_else(|| callees(rest))?;
                (
                    name,
                    if rest.end_of_call() == Kind::Return { Kind::Return } else { Kind::Call },
                    Within::Callees(callee),
                )
            } else {
                (name, rest.end_of_call(), Within::Themselves)
            }
        };
        Some(Self { process, library, kind, text, provider, within })
    }
}

/// `name@file:line`, of which the file and the lines may be left out.
pub struct Selector {
    pub name: String,
    pub pattern: Pattern,
    /// Those of one C++ overload.
    parameters: Option<String>,
    file: Option<Pattern>,
    /// Inclusive ranges.
    lines: Option<Vec<(u64, u64)>>,
    /// They count from the function's first line.
    is_relative: bool,
}

impl From<Kind> for ProbeKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Function | Kind::Call => Self::Call,
            Kind::Return => Self::Return,
            Kind::Inline => Self::Inline,
            Kind::Statement => Self::Statement,
            Kind::Mark => Self::Mark,
        }
    }
}

impl Selector {
    pub fn new(text: &str) -> Result<Self, PointError> {
        let (name, place) =
            text.split_once('@').map_or((text, None), |(name, place)| (name, Some(place)));
        let is_lines = |at: &usize| {
            place.is_some_and(|place| {
                place[at + 1..].starts_with(|c: char| c == '*' || c.is_ascii_digit())
            })
        };
        let split =
            place.and_then(|place| Some(place.split_at(place.rfind([':', '+']).filter(is_lines)?)));
        let range = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            if range == "*" {
                Some((0, u64::MAX))
            } else {
                Some((first.parse().ok()?, last.parse().ok()?))
            }
        };
        let lines = split.map(|(_, lines)| lines[1..].split(',').map(range).collect::<Option<_>>());
        let (bare, parameters) = split_parameters(name);
        Ok(Self {
            name: name.to_owned(),
            // The name of a closure has braces of its own.
            pattern: Pattern::new(alternatives(bare).into_iter().chain([bare.to_owned()])),
            parameters: parameters.map(str::to_owned),
            file: split.map(|split| split.0).or(place).map(|file| Pattern::new(alternatives(file))),
            lines: lines.map(|lines| lines.ok_or(PointError::BadLines)).transpose()?,
            is_relative: split.is_some_and(|(_, lines)| lines.starts_with('+')),
        })
    }

    /// Whether a function whose name matches is the overload that is asked for.
    pub fn selects_overload(&self, symbol: impl FnOnce() -> Option<String>) -> bool {
        self.parameters.as_ref().is_none_or(|asked| {
            let own = symbol().and_then(|symbol| signature(&symbol)).unwrap_or_default();
            split_parameters(&own).1.is_some_and(|own| are_same_parameters(own, asked))
        })
    }

    pub fn has_file(&self) -> bool {
        self.file.is_some()
    }

    pub fn has_lines(&self) -> bool {
        self.lines.is_some()
    }

    /// `first` is the line at which the function is declared.
    pub fn selects(&self, line: &Line, first: u64) -> bool {
        let number = line.number.wrapping_sub(if self.is_relative { first } else { 0 });
        self.file.as_ref().is_none_or(|file| file.matches_path(&line.file))
            && self
                .lines
                .as_ref()
                .is_none_or(|lines| lines.iter().any(|&(low, high)| (low..=high).contains(&number)))
    }
}
