//! The places in a file that a probe point stands for.

use ichno_capture::{ProbeIdentity, SourceLine};
use ichno_script::Names;
use ichno_stream::nearest;

use ichno_symbols::dwarf::{Instance, Line};
use ichno_symbols::{Binary, Mark, Pattern, signature, source_name};

use crate::errors::PointError;
use crate::files::Named;
use crate::point::{Code, Kind, Selector, Within};

#[derive(Clone)]
pub struct ProbeSite {
    pub address: u64,
    /// Never `Function`.
    pub kind: Kind,
    /// Or the mark's name.
    pub function: String,
    pub line: Option<Line>,
    pub inlined: Option<Instance>,
    pub mark: Option<Mark>,
    pub label: Option<String>,
}

impl ProbeSite {
    pub fn new(address: u64, kind: Kind, function: String) -> Self {
        Self { address, kind, function, line: None, inlined: None, mark: None, label: None }
    }

    pub fn names(&self, file: &Named, code: &Code) -> Names {
        let mut point = self.probe_point(file, code.kind);
        if code.within == Within::LinkageTable {
            point = point.strip_suffix(".call").unwrap_or(&point).replace(".function(", ".plt(");
        }
        Names {
            point,
            function: self.function.clone(),
            name: self.label.clone().unwrap_or_else(|| self.function.clone()),
            provider: self.mark.as_ref().map(|mark| mark.provider.clone()).unwrap_or_default(),
        }
    }

    /// `kind` is its own, or the call that belongs to its return.
    pub fn identity(&self, file: &Named, kind: Kind) -> ProbeIdentity {
        ProbeIdentity {
            kind: kind.into(),
            program: file.program.clone(),
            library: file.library.clone(),
            function: Some(self.function.clone()),
            provider: self.mark.as_ref().map(|mark| mark.provider.clone()),
            label: self.label.clone(),
            source: self
                .line
                .as_ref()
                .map(|line| SourceLine { file: line.file.to_string(), line: line.number }),
            variables: None,
        }
    }

    /// What `pp()` gives, where the script has asked for this kind of site.
    fn probe_point(&self, file: &Named, asked: Kind) -> String {
        let point = self.identity(file, self.kind).probe_point(&self.function);
        match point.strip_suffix(".call") {
            Some(bare) if asked != Kind::Call => bare.to_owned(),
            _ => point,
        }
    }
}

/// Debug information is read only if it is needed, or with `wants_lines`. Finding none is an error.
pub fn find_sites(
    binary: &Binary,
    code: &Code,
    wants_lines: bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<ProbeSite>, PointError> {
    if code.kind == Kind::Mark {
        return marks(binary, code);
    }
    let selector = Selector::new(&code.text)?;
    match &code.within {
        Within::LinkageTable => return linkage_entries(binary, code, &selector),
        Within::Callees(glob) => return callees(binary, code, glob, wants_lines, warnings),
        _ => {}
    }
    let needs_dwarf = selector.has_file() || matches!(code.kind, Kind::Statement | Kind::Inline);
    let dwarf = (needs_dwarf || wants_lines || code.kind == Kind::Function)
        .then(|| binary.dwarf())
        .flatten();
    if needs_dwarf && dwarf.is_none() {
        return Err(PointError::NoDebugInfo(binary.path.clone()));
    }
    let (indirect, functions): (Vec<_>, Vec<_>) =
        binary.find(&selector.pattern).into_iter().partition(|(function, _)| function.is_indirect);
    let (functions, overloads): (Vec<_>, Vec<_>) = functions
        .into_iter()
        .partition(|(function, _)| selector.selects_overload(|| Some(function.symbol.clone())));
    let has_inlined = matches!(code.kind, Kind::Function | Kind::Inline | Kind::Statement);
    let mut inlined = dwarf
        .filter(|_| has_inlined)
        .map(|dwarf| dwarf.inlined(&selector.pattern))
        .unwrap_or_default();
    inlined.retain(|(instance, _)| selector.selects_overload(|| dwarf?.symbol(instance)));
    if functions.is_empty() && inlined.is_empty() && !overloads.is_empty() {
        let signatures =
            overloads.iter().filter_map(|(function, _)| signature(&function.symbol)).collect();
        return Err(PointError::NoOverload {
            path: binary.path.clone(),
            name: selector.name,
            signatures,
        });
    }
    let called = functions.iter().filter(|_| code.kind != Kind::Inline);
    let called = called.map(|(function, name)| {
        (function.address, dwarf.and_then(|dwarf| dwarf.function_at(function.address)), name)
    });
    let mut found = Vec::new();
    for (address, instance, name) in
        called.chain(inlined.iter().map(|(instance, name)| (instance.entry, Some(*instance), name)))
    {
        let described = dwarf.zip(instance);
        let inlined = instance.filter(|instance| instance.is_inlined).cloned();
        let declared = described.and_then(|(dwarf, instance)| dwarf.declared(instance));
        let first = declared.as_ref().map_or(0, |line| line.number);
        let mut lines = described
            .filter(|_| selector.has_lines())
            .map(|(dwarf, instance)| dwarf.lines(instance))
            .unwrap_or_default();
        lines.retain(|(line, _)| selector.selects(line, first));
        let site = |kind, address, line| ProbeSite {
            line,
            inlined: inlined.clone(),
            ..ProbeSite::new(address, kind, name.clone())
        };
        let is_selected = match &declared {
            _ if selector.has_lines() => !lines.is_empty(),
            Some(line) => selector.selects(line, first),
            None => !selector.has_file(),
        };
        match code.kind {
            _ if let (Within::Labels(glob), Some((dwarf, instance))) =
                (&code.within, described) =>
            {
                let labels = dwarf
                    .labels(instance)
                    .into_iter()
                    .filter(|(label, _)| is_selected && Pattern::new([glob]).matches(label));
                found.extend(labels.map(|(label, at)| ProbeSite {
                    label: Some(label),
                    ..site(Kind::Statement, at, dwarf.line_at(at))
                }));
            }
            _ if matches!(code.within, Within::Labels(_)) => {}
            Kind::Statement if selector.has_lines() => found
                .extend(lines.into_iter().map(|(line, at)| site(Kind::Statement, at, Some(line)))),
            _ if !is_selected => {}
            Kind::Function => found.push(site(
                if inlined.is_some() { Kind::Inline } else { Kind::Call },
                address,
                declared,
            )),
            kind => found.push(site(kind, address, declared)),
        }
    }
    if !indirect.is_empty() {
        let unprobed = PointError::Indirect(indirect.into_iter().map(|(_, name)| name).collect());
        if found.is_empty() {
            return Err(unprobed);
        }
        warnings.push(unprobed.to_string());
    } else if found.is_empty() {
        let has_function = !functions.is_empty() || !inlined.is_empty();
        return Err(why_none(binary, &selector, code, has_function));
    }
    Ok(found)
}

fn why_none(binary: &Binary, selector: &Selector, code: &Code, has_function: bool) -> PointError {
    let path = binary.path.clone();
    let name = selector.name.clone();
    let dwarf = binary.dwarf();
    let functions = binary.find(&selector.pattern);
    let addresses = || functions.iter().map(|(function, _)| function.address);
    if let Some(missing) = addresses().find_map(|address| dwarf?.missing_split_file(address)) {
        PointError::NoLines { path, name, missing: missing.clone().into() }
    } else if has_function && let Within::Labels(label) = &code.within {
        PointError::NoLabel { path, name, label: label.clone() }
    } else if has_function && code.kind == Kind::Inline && !selector.has_file() {
        PointError::NotInlined { path, name }
    } else if has_function {
        let own = addresses().find_map(|address| Some(dwarf?.lines(dwarf?.function_at(address)?)));
        let own = own.unwrap_or_default();
        let numbers = own.iter().take(40).map(|(line, _)| line.number).collect();
        let lines = own.first().map(|(line, _)| (line.file.to_string(), numbers));
        PointError::NoCodeThere { path, name, lines }
    } else if dwarf.is_some_and(|dwarf| !dwarf.inlined(&selector.pattern).is_empty()) {
        PointError::OnlyInlined { path, name }
    } else {
        let names: Vec<_> =
            binary.functions.iter().map(|function| source_name(&function.symbol)).collect();
        let nearest = nearest(&name, &names.iter().map(|name| &**name).collect::<Vec<_>>());
        PointError::NoFunction {
            path,
            name,
            is_stripped: binary.is_stripped,
            has_debug_info: dwarf.is_some(),
            nearest,
        }
    }
}

fn linkage_entries(
    binary: &Binary,
    code: &Code,
    selector: &Selector,
) -> Result<Vec<ProbeSite>, PointError> {
    let entries = binary
        .linkage_entries()
        .into_iter()
        .map(|(address, symbol)| ProbeSite::new(address, code.kind, source_name(&symbol)));
    let found: Vec<_> = entries.filter(|site| selector.pattern.matches(&site.function)).collect();
    if found.is_empty() {
        return Err(PointError::NoLinkageEntry {
            path: binary.path.clone(),
            name: selector.name.clone(),
        });
    }
    Ok(found)
}

/// The handler itself tests who has made each call.
fn callees(
    binary: &Binary,
    code: &Code,
    glob: &str,
    wants_lines: bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<ProbeSite>, PointError> {
    let callers =
        find_sites(binary, &Code::function(code.text.clone(), Kind::Call), false, warnings)?;
    let called: Vec<_> = callers.iter().flat_map(|caller| binary.callees(caller.address)).collect();
    let mut found = find_sites(
        binary,
        &Code::function(glob.to_owned(), code.kind),
        wants_lines,
        &mut Vec::new(),
    )?;
    found.retain(|site| called.contains(&site.address));
    if found.is_empty() {
        return Err(PointError::NoCallee {
            path: binary.path.clone(),
            caller: code.text.clone(),
            name: glob.to_owned(),
        });
    }
    Ok(found)
}

/// Marks are written with `__`, and shown by other tools with `-`.
pub fn mark_pattern(code: &Code) -> Pattern {
    Pattern::new([code.text.replace('-', "__")])
}

fn marks(binary: &Binary, code: &Code) -> Result<Vec<ProbeSite>, PointError> {
    let all = binary.marks();
    let name = mark_pattern(code);
    let provider = Pattern::new([code.provider.as_deref().unwrap_or("*")]);
    let site = |mark: &Mark| ProbeSite {
        mark: Some(mark.clone()),
        ..ProbeSite::new(mark.address, Kind::Mark, mark.name.clone())
    };
    let found =
        all.iter().filter(|mark| name.matches(&mark.name) && provider.matches(&mark.provider));
    let found: Vec<_> = found.map(site).collect();
    let path = binary.path.clone();
    if all.is_empty() {
        return Err(PointError::NoMarks(path));
    } else if found.is_empty() {
        let names: Vec<_> = all.iter().map(|mark| &*mark.name).collect();
        return Err(PointError::NoMark {
            path,
            name: code.text.clone(),
            nearest: nearest(&code.text, &names),
        });
    }
    Ok(found)
}
