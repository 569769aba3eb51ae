//! `-L`: what a probe point matches, with the variables there.

use ichno_script::{Group, Miss, Source, Term, parse_point};
use ichno_stream::{Place, Reader};
use wildmatch::WildMatch;

use crate::Files;
use crate::native::Native;
use crate::point::{Kind, Wanted};
use crate::replay::event_names;
use crate::sites::find_sites;

fn lines(
    text: &str,
    find: impl FnOnce(Wanted) -> Result<Vec<String>, String>,
) -> Result<Vec<String>, String> {
    let source = Source { name: "-L".into(), text: text.into() };
    let point = parse_point(text).map_err(|error| source.render(&error))?;
    let wanted = Wanted::new(&point)
        .map_err(|(Miss::Absent(error) | Miss::Wrong(error))| source.render(&error))?;
    let mut lines = find(wanted).map_err(|reason| source.render(&point.span.says(reason)))?;
    lines.sort();
    lines.dedup();
    Ok(lines)
}

pub fn list(text: &str, mut files: Files) -> Result<Vec<String>, String> {
    lines(text, |wanted| {
        let Wanted::Code(code) = wanted else {
            return Err("events are listed from a trace\n add --trace DIR".into());
        };
        let mut lines = Vec::new();
        let mut reason = String::new();
        for file in files.find(&code)? {
            let binary = &files.all[file.index].binary;
            for site in find_sites(binary, &code, true, &mut Vec::new())
                .map_err(|why| reason = why)
                .unwrap_or_default()
            {
                let entry = Native::new(binary, &site, false);
                let own = Native::new(binary, &site, site.kind == Kind::Return);
                let all = own.variables(Group::Result).into_iter().map(|found| (&own, found));
                let all = all
                    .chain(entry.variables(Group::Both).into_iter().map(|found| (&entry, found)));
                let readable = all.filter(|(native, (name, _))| {
                    let term = Term::Variable(name.clone());
                    native.output(&term).is_ok()
                        || native.output(&Term::AddressOf(term.into())).is_ok()
                });
                let variables: String =
                    readable.map(|(_, (name, kind))| format!(" ${name}:{kind}")).collect();
                lines.push(site.probe_point(&file, code.kind) + &variables);
            }
        }
        if lines.is_empty() { Err(reason) } else { Ok(lines) }
    })
}

pub fn list_trace(text: &str, reader: &Reader) -> Result<Vec<String>, String> {
    lines(text, |wanted| {
        let Wanted::Event(glob) = wanted else {
            return Err("a trace lists its events\n write event(\"*\")".into());
        };
        let classes = reader
            .catalog()
            .classes()
            .filter(|(_, class)| WildMatch::new(&glob).matches(class.name()));
        let line = |(trace, class): (&std::sync::Arc<_>, &ichno_ctf::model::EventRecordClass)| {
            event_names(class.name()).point
                + &Place::names(trace, class).map(|name| format!(" ${name}")).collect::<String>()
        };
        Some(classes.map(line).collect::<Vec<_>>())
            .filter(|lines| !lines.is_empty())
            .ok_or("no event in the trace matches".into())
    })
}
