//! The event classes in which ichno has saved a probe's hits. `docs/formats.md` describes them.

use ichno_capture::{ProbeIdentity, ProbeKind, SourceLine, Variables};
use ichno_ctf::model::{EventRecordClass, FieldClass, Scope};
use ichno_script::{Literal, parse_point};
use ichno_stream::{Place, Trace, ichno_format};

use crate::point::Wanted;

/// The fields of a probe's class, sorted into bookkeeping and captured values.
pub struct SavedProbe<'a> {
    pub identity: ProbeIdentity,
    /// The field whose bit N says that the Nth value could not be read.
    pub unreadable: Option<Place>,
    /// The field whose bit N says that the Nth value is the start of a longer string.
    pub cut: Option<Place>,
    values: Vec<(Place, &'a str, &'a FieldClass)>,
    /// How many fields come before the first value.
    bookkeeping: usize,
}

impl<'a> SavedProbe<'a> {
    /// Returns `None` for a class that is no probe's.
    pub fn new(trace: &'a Trace, class: &'a EventRecordClass) -> Option<Self> {
        let description = trace.class();
        let is_format_1 = ichno_format(description) < 2;
        let identity = if is_format_1 {
            from_uri(class.emf_uri.as_deref().filter(|_| class.name().starts_with("ichno:"))?)?
        } else {
            ProbeIdentity::from_environment(class.id, |key| description.environment_text(key))?
        };
        let fields: Vec<_> =
            Place::every(trace, class).filter(|field| field.0.scope() == Scope::Payload).collect();
        let has_string = fields.iter().any(|field| matches!(field.2, FieldClass::String { .. }));

        let mut rest = &fields[..];
        let mut take = |name: &str, is_possible: bool| {
            let &(place, own, class) = rest.first()?;
            let is_unsigned = class.fixed_length().is_some() && !class.is_signed();
            if !is_possible || own != name || !is_unsigned {
                return None;
            }
            rest = &rest[1..];
            Some(place)
        };
        let has_function = is_format_1 || identity.kind != ProbeKind::Mark;
        take("function", has_function);
        take("frame", has_function);
        take("goroutine", has_function && !is_format_1);
        let unreadable = take("unreadable", true);
        let cut = take("cut", has_string && !is_format_1);
        let bookkeeping = fields.len() - rest.len();
        Some(Self { identity, unreadable, cut, values: rest.to_vec(), bookkeeping })
    }

    /// The position among the values, the place and the class of the value called `name`.
    pub fn value(&self, name: &str) -> Option<(usize, Place, &'a FieldClass)> {
        self.values.iter().enumerate().find_map(|(index, &(place, own, class))| {
            // Where a name was already taken, the recorder has added the field's index to it.
            let is_it = own == name || own == format!("{name}_{}", self.bookkeeping + index);
            is_it.then_some((index, place, class))
        })
    }

    /// Whether the variable, or something that was read through it, is among the values.
    pub fn has_variable(&self, name: &str) -> bool {
        let is_through = |own: &str| {
            own.strip_prefix(name)
                .is_some_and(|rest| rest.starts_with("__") && !rest.contains("__entry"))
        };
        self.value(name).is_some() || self.values.iter().any(|value| is_through(value.1))
    }
}

/// Format 1 has the probe point in `model.emf.uri`, and after it perhaps ` ; PARAMETERS ; LOCALS ;`.
fn from_uri(uri: &str) -> Option<ProbeIdentity> {
    let names = |list: &str| list.split_whitespace().map(str::to_owned).collect();
    let mut point = uri;
    let mut variables = None;
    if let Some(rest) = uri.strip_suffix(" ;") {
        let (rest, locals) = rest.rsplit_once(" ; ")?;
        let (rest, parameters) = rest.rsplit_once(" ; ")?;
        point = rest;
        variables = Some(Variables { parameters: names(parameters), locals: names(locals) });
    }
    let Wanted::Code(code) = Wanted::new(&parse_point(point).ok()?).ok()? else { return None };
    let Some(Literal::Text(program)) = &code.process else { return None };
    let located = code.text.split_once('@').and_then(|(function, place)| {
        let (file, line) = place.rsplit_once(':')?;
        Some((function, SourceLine { file: file.to_owned(), line: line.parse().ok()? }))
    });
    let (function, source) = located.unzip();
    Some(ProbeIdentity {
        kind: code.kind.into(),
        program: String::from_utf8_lossy(program).into_owned(),
        library: code.library,
        function: Some(function.unwrap_or(&code.text).to_owned()),
        provider: None,
        label: None,
        source,
        variables,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_of_format_1_keeps_its_probe_point() {
        for point in [
            r#"process("/demo/calls").mark("start")"#,
            r#"process("/a ; b").library("/lib/c.so").function("f@GLIBC_2.2").call"#,
            r#"process("/a").function("operator\"\" _k@/pkg@v1/a.cc:3").return"#,
            r#"process("/a").function("ns::f@a.cc:3").inline"#,
            r#"process("/a").statement("f@a.c:12")"#,
        ] {
            let identity = from_uri(point).expect(point);
            assert_eq!(identity.probe_point(identity.function.as_ref().unwrap()), point);
            assert_eq!(identity.variables, None);

            let variables = Variables { parameters: vec!["a".into(), "b".into()], locals: vec![] };
            let listed = ProbeIdentity { variables: Some(variables), ..identity };
            assert_eq!(from_uri(&format!("{point} ; a b ;  ;")), Some(listed));
        }
        assert_eq!(from_uri("https://example.com/model"), None);
    }
}
