//! `-L`: what a probe point matches, with the variables there.

use ichno_script::{Engine, Group, Miss, Options, Program, ScriptError, Source, Term};
use ichno_stream::{Place, Reader};
use wildmatch::WildMatch;

use crate::Files;
use crate::errors::PointError;
use crate::kernel::{Kernel, KernelSite};
use crate::native::Native;
use crate::point::{Code, Kind, Wanted};
use crate::replay::event_names;
use crate::sites::find_sites;

/// A probe point, and its variables with a space before each.
pub type Line = (String, String);

fn lines(
    text: &str,
    options: Options,
    mut find: impl FnMut(Wanted, &Program, usize) -> Result<Vec<Line>, PointError>,
) -> Result<Vec<Line>, ScriptError> {
    let program = Program::compile(
        Source { name: "-L".into(), text: format!("probe {text} {{}}") },
        options,
    )?;
    let mut engine = Engine::new(&program);
    let mut lines = Vec::new();
    let attached = program.attach(&mut |handler| {
        let point = program.point(handler);
        let (written, variables) = program.written(handler);
        let is_asked_for = program.is_asked_for(handler);
        let found = match Wanted::new(point) {
            Ok(wanted) => find(wanted, &program, handler)
                .map_err(|reason| Miss::Absent(point.span.says(reason)))?,
            Err(_) if engine.arm_own(handler, None).is_ok_and(|is_own| is_own) => {
                vec![(point.to_string(), String::new())]
            }
            Err(miss) => return Err(miss),
        };
        if is_asked_for && written == point.to_string() {
            lines.extend(found);
        } else if is_asked_for {
            lines.push((
                written.to_owned(),
                variables.iter().map(|name| format!(" {name}")).collect(),
            ));
        }
        Ok(())
    });
    attached.map_err(|error| program.source.error(error))?;
    lines.sort();
    lines.dedup_by(|a, b| a == b || (a.0 == b.0 && !a.1.contains('$')));
    Ok(lines)
}

fn shown(variables: impl Iterator<Item = (String, String)>) -> String {
    variables.map(|(name, kind)| format!(" ${name}:{kind}")).collect()
}

pub fn list(text: &str, options: Options, mut files: Files) -> Result<Vec<Line>, ScriptError> {
    let kernel = Kernel::default();
    lines(text, options, |wanted, program, handler| match wanted {
        Wanted::Event(_) => Err(PointError::EventsNeedTrace),
        Wanted::Code(code) => list_code(&code, &mut files),
        Wanted::Kernel(wanted) => {
            let lines = kernel.find(&wanted, program.point(handler))?.into_iter().map(|found| {
                let site =
                    KernelSite { kernel: &kernel, place: &found.place, is_return: found.is_return };
                (
                    found.names.point,
                    shown(
                        [Group::Result, Group::Both]
                            .into_iter()
                            .flat_map(|group| site.listed(group)),
                    ),
                )
            });
            Ok(lines.collect())
        }
    })
}

fn list_code(code: &Code, files: &mut Files) -> Result<Vec<Line>, PointError> {
    let mut lines = Vec::new();
    let mut reason = None;
    for file in files.find(code)? {
        let binary = &files.all[file.index].binary;
        let sites = match find_sites(binary, code, true, &mut Vec::new()) {
            Ok(sites) => sites,
            Err(why) => {
                reason = Some(why);
                continue;
            }
        };
        for site in sites {
            let entry = Native::new(binary, &site, false);
            let own = Native::new(binary, &site, site.kind == Kind::Return);
            let all = own.variables(Group::Result).into_iter().map(|found| (&own, found));
            let all =
                all.chain(entry.variables(Group::Both).into_iter().map(|found| (&entry, found)));
            let readable = all.filter(|(native, (name, _))| {
                let term = Term::Variable(name.clone());
                native.output(&term).is_ok() || native.output(&Term::AddressOf(term.into())).is_ok()
            });
            lines.push((
                site.names(&file, code).point,
                shown(readable.map(|(_, variable)| variable)),
            ));
        }
    }
    match reason {
        Some(reason) if lines.is_empty() => Err(reason),
        _ => Ok(lines),
    }
}

pub fn list_trace(text: &str, options: Options, reader: &Reader) -> Result<Vec<Line>, ScriptError> {
    lines(text, options, |wanted, _, _| {
        let Wanted::Event(glob) = wanted else {
            return Err(PointError::TraceListsEvents);
        };
        let classes = reader
            .catalog()
            .classes()
            .filter(|(_, class)| WildMatch::new(&glob).matches(class.name()));
        let line = |(trace, class): (&std::sync::Arc<_>, &ichno_ctf::model::EventRecordClass)| {
            (
                event_names(class.name()).point,
                Place::names(trace, class).map(|name| format!(" ${name}")).collect(),
            )
        };
        Some(classes.map(line).collect::<Vec<_>>())
            .filter(|lines| !lines.is_empty())
            .ok_or(PointError::NoEvent)
    })
}
