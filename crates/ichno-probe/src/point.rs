//! What a probe point asks for.

use ichno_script::{Component, Literal, Miss, Point};
use ichno_symbols::Pattern;
use ichno_symbols::dwarf::Line;

pub enum Wanted {
    /// A glob of event names.
    Event(String),
    Code(Code),
}

pub struct Code {
    pub process: Option<Literal>,
    pub library: Option<String>,
    pub kind: Kind,
    /// `name@file:line`, or a mark's name.
    pub text: String,
    pub provider: Option<String>,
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

const FORMS: &str = "there are process(PATH).function(NAME), .statement(\"f@file:line\"), .mark(NAME), event(NAME), begin, end and timer";

impl Wanted {
    pub fn new(point: &Point) -> Result<Self, Miss> {
        let text = |component: &Component| match &component.argument {
            Some(Literal::Text(text)) => Some(String::from_utf8_lossy(text).into_owned()),
            _ => None,
        };
        let absent = |message: String| Miss::Absent(point.span.says(message));
        let unknown = || absent(format!("there is no probe point `{point}`\n {FORMS}"));
        let (first, mut rest) = point.components.split_first().ok_or_else(unknown)?;
        let mut take = |name: &str| {
            let found = text(rest.first().filter(|next| next.name == name)?)?;
            rest = &rest[1..];
            Some(found)
        };
        match &*first.name {
            "event" if point.components.len() == 1 => {
                return text(first).map(Self::Event).ok_or_else(unknown);
            }
            "process" => {}
            "kernel" | "module" | "kprobe" | "syscall" | "nd_syscall" | "tp_syscall"
            | "scheduler" | "vfs" | "perf" => {
                return Err(absent("ichno does not probe the kernel\n on a recorded kernel trace, write event(\"sched_switch\") and use --trace".into()));
            }
            _ => return Err(unknown()),
        }
        let library = take("library");
        let provider = take("provider");
        let kinds =
            [("function", Kind::Function), ("statement", Kind::Statement), ("mark", Kind::Mark)];
        let (text, kind) = kinds
            .into_iter()
            .find_map(|(name, kind)| Some((take(name)?, kind)))
            .ok_or_else(unknown)?;
        // No return probe here has a limit on open calls to raise.
        let suffixes: Vec<_> = rest
            .iter()
            .map(|component| &*component.name)
            .filter(|name| *name != "maxactive")
            .collect();
        let kind = match (kind, &suffixes[..]) {
            (_, []) => kind,
            (Kind::Function, ["call"]) => Kind::Call,
            (Kind::Function, ["inline"]) => Kind::Inline,
            (Kind::Function, ["return"] | ["call", "return"]) => Kind::Return,
            _ => return Err(unknown()),
        };
        Ok(Self::Code(Code { process: first.argument.clone(), library, kind, text, provider }))
    }
}

/// `name@file:line`, of which the file and the lines may be left out.
pub struct Selector {
    pub name: String,
    pub pattern: Pattern,
    file: Option<Pattern>,
    /// Inclusive ranges.
    lines: Option<Vec<(u64, u64)>>,
    /// They count from the function's first line.
    is_relative: bool,
}

impl Selector {
    pub fn new(text: &str) -> Result<Self, String> {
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
        Ok(Self {
            name: name.to_owned(),
            pattern: Pattern::new([name]),
            file: split.map(|split| split.0).or(place).map(|file| Pattern::new([file])),
            lines: lines
                .map(|lines| lines.ok_or("lines are written 12, 12-20, 12,15 or *"))
                .transpose()?,
            is_relative: split.is_some_and(|(_, lines)| lines.starts_with('+')),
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
