//! Which probe an event class stands for, and how a trace's environment says so.
//!
//! Each member of an identity is one text entry, under the key `ichno_probe_<class id>_<member>`.

const PREFIX: &str = "ichno_probe_";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProbeKind {
    Call,
    Return,
    /// The start of an inlined copy of a function.
    Inline,
    Statement,
    /// A USDT mark.
    Mark,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub file: String,
    pub line: u64,
}

/// The names that `$$parms` and `$$locals` list at a probe. No name contains white space.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Variables {
    pub parameters: Vec<String>,
    pub locals: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProbeIdentity {
    pub kind: ProbeKind,
    pub program: String,
    /// The path of the library that holds the probe, unless the program itself does.
    pub library: Option<String>,
    /// The function's or the mark's name. It is `None` where the class serves many functions, which
    /// each event's `function` field then names.
    pub function: Option<String>,
    pub provider: Option<String>,
    /// The label of a statement that was asked for by it.
    pub label: Option<String>,
    pub source: Option<SourceLine>,
    pub variables: Option<Variables>,
}

impl ProbeKind {
    const ALL: [Self; 5] = [Self::Call, Self::Return, Self::Inline, Self::Statement, Self::Mark];

    fn name(self) -> &'static str {
        match self {
            Self::Call => "call",
            Self::Return => "return",
            Self::Inline => "inline",
            Self::Statement => "statement",
            Self::Mark => "mark",
        }
    }
}

impl ProbeIdentity {
    /// The text that a script's `pp()` gives at this probe, in `function`.
    pub fn probe_point(&self, function: &str) -> String {
        let mut point = format!("process({:?})", self.program);
        if let Some(library) = &self.library {
            point += &format!(".library({library:?})");
        }
        let name = match &self.source {
            Some(SourceLine { file, line }) => format!("{function}@{file}:{line}"),
            None => function.to_owned(),
        };
        point += &match self.kind {
            _ if let Some(label) = &self.label => format!(".function({name:?}).label({label:?})"),
            ProbeKind::Mark | ProbeKind::Statement => format!(".{}({name:?})", self.kind.name()),
            _ => format!(".function({name:?}).{}", self.kind.name()),
        };
        point
    }

    /// The entries that describe the event class `class_id`. All values are text.
    pub fn to_environment(&self, class_id: u64) -> Vec<(String, String)> {
        let source = self.source.as_ref();
        let variables = self.variables.as_ref();
        let members = [
            ("kind", Some(self.kind.name().to_owned())),
            ("program", Some(self.program.clone())),
            ("library", self.library.clone()),
            ("function", self.function.clone()),
            ("provider", self.provider.clone()),
            ("label", self.label.clone()),
            ("file", source.map(|source| source.file.clone())),
            ("line", source.map(|source| source.line.to_string())),
            ("parameters", variables.map(|variables| variables.parameters.join(" "))),
            ("locals", variables.map(|variables| variables.locals.join(" "))),
        ];
        let mut entries = Vec::new();
        for (member, value) in members {
            if let Some(value) = value {
                entries.push((key(class_id, member), value));
            }
        }
        entries
    }

    /// Returns `None` unless the environment names a known kind and a program for the class.
    pub fn from_environment<'a>(
        class_id: u64,
        lookup: impl Fn(&str) -> Option<&'a str>,
    ) -> Option<Self> {
        let member = |name: &str| lookup(&key(class_id, name));
        let names = |list: &str| list.split_whitespace().map(str::to_owned).collect();
        let kind = member("kind")?;
        let line = member("line").and_then(|line| line.parse().ok());
        let source = member("file").zip(line);
        let variables = member("parameters").zip(member("locals"));
        Some(Self {
            kind: ProbeKind::ALL.into_iter().find(|known| known.name() == kind)?,
            program: member("program")?.to_owned(),
            library: member("library").map(str::to_owned),
            function: member("function").map(str::to_owned),
            provider: member("provider").map(str::to_owned),
            label: member("label").map(str::to_owned),
            source: source.map(|(file, line)| SourceLine { file: file.to_owned(), line }),
            variables: variables.map(|(parameters, locals)| Variables {
                parameters: names(parameters),
                locals: names(locals),
            }),
        })
    }
}

fn key(class_id: u64, member: &str) -> String {
    format!("{PREFIX}{class_id}_{member}")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn bare(kind: ProbeKind) -> ProbeIdentity {
        ProbeIdentity {
            kind,
            program: "/bin/app".into(),
            library: None,
            function: None,
            provider: None,
            label: None,
            source: None,
            variables: None,
        }
    }

    fn full() -> ProbeIdentity {
        ProbeIdentity {
            library: Some("/lib/\"a\".so".into()),
            function: Some("sum".into()),
            provider: Some("app".into()),
            source: Some(SourceLine { file: "pkg@v1/a.go".into(), line: 12 }),
            variables: Some(Variables { parameters: vec!["a".into(), "b".into()], locals: vec![] }),
            ..bare(ProbeKind::Statement)
        }
    }

    fn read(class_id: u64, environment: &BTreeMap<String, String>) -> Option<ProbeIdentity> {
        ProbeIdentity::from_environment(class_id, |key| environment.get(key).map(String::as_str))
    }

    #[test]
    fn each_kind_is_spelled_as_a_probe_point() {
        let tails = [
            r#"function("f").call"#,
            r#"function("f").return"#,
            r#"function("f").inline"#,
            r#"statement("f")"#,
            r#"mark("f")"#,
        ];
        for (kind, tail) in ProbeKind::ALL.into_iter().zip(tails) {
            assert_eq!(bare(kind).probe_point("f"), format!(r#"process("/bin/app").{tail}"#));
        }
        assert_eq!(
            full().probe_point("sum"),
            r#"process("/bin/app").library("/lib/\"a\".so").statement("sum@pkg@v1/a.go:12")"#
        );
    }

    #[test]
    fn identities_of_several_classes_share_an_environment() {
        let mut environment = BTreeMap::from_iter(full().to_environment(1));
        environment.extend(bare(ProbeKind::Return).to_environment(11));
        assert_eq!(environment["ichno_probe_1_parameters"], "a b");
        assert_eq!(read(1, &environment), Some(full()));
        assert_eq!(read(11, &environment), Some(bare(ProbeKind::Return)));
        assert_eq!(read(2, &environment), None);
        let labelled = ProbeIdentity { label: Some("done".into()), ..full() };
        environment.extend(labelled.to_environment(2));
        assert_eq!(read(2, &environment), Some(labelled));
    }

    #[test]
    fn a_kind_from_a_later_release_is_no_identity() {
        let mut environment = BTreeMap::from_iter(full().to_environment(0));
        environment.insert("ichno_probe_0_kind".into(), "watchpoint".into());
        assert_eq!(read(0, &environment), None);
    }
}
