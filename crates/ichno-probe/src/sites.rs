//! The places in a file that a probe point stands for.

use ichno_capture::{ProbeIdentity, ProbeKind, SourceLine};
use ichno_script::Names;
use ichno_stream::nearest;
use ichno_symbols::code::Obstacle;
use ichno_symbols::dwarf::{Instance, Line};
use ichno_symbols::{Binary, Mark, Pattern, signature, source_name};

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
        if let Some(label) = &self.label {
            point = point.replace(".statement(", ".function(") + &format!(".label({label:?})");
        } else if code.within == Within::LinkageTable {
            point = point.replace(".function(", ".plt(").replace(".call", "");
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
            kind: match kind {
                Kind::Function | Kind::Call => ProbeKind::Call,
                Kind::Return => ProbeKind::Return,
                Kind::Inline => ProbeKind::Inline,
                Kind::Statement => ProbeKind::Statement,
                Kind::Mark => ProbeKind::Mark,
            },
            program: file.program.clone(),
            library: file.library.clone(),
            function: Some(self.function.clone()),
            provider: self.mark.as_ref().map(|mark| mark.provider.clone()),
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

/// Debug information is read only if it is needed, or with `wants_lines`. The error says why there are none.
pub fn find_sites(
    binary: &Binary,
    code: &Code,
    wants_lines: bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<ProbeSite>, String> {
    if code.kind == Kind::Mark {
        return marks(binary, code);
    }
    let selector = Selector::new(&code.text)?;
    let path = binary.path.display();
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
        return Err(format!(
            "{path} has no debug information, which this probe point needs\n build it with -g, or install its debug symbols"
        ));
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
        let all: Vec<_> =
            overloads.iter().filter_map(|(function, _)| signature(&function.symbol)).collect();
        return Err(format!(
            "no function in {path} has the parameters of `{}`\n there are {}",
            selector.name,
            all.join("; ")
        ));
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
    let names: Vec<_> = indirect.iter().map(|(_, name)| &**name).collect();
    let unprobed =
        format!("cannot probe {}: {}", ichno_session::listed(&names), Obstacle::Indirect);
    match (found.is_empty(), names.is_empty()) {
        (false, _) => warnings.extend((!names.is_empty()).then_some(unprobed)),
        (true, false) => return Err(unprobed),
        (true, true) => {
            return Err(why_none(
                binary,
                &selector,
                code,
                !functions.is_empty() || !inlined.is_empty(),
            ));
        }
    }
    Ok(found)
}

fn why_none(binary: &Binary, selector: &Selector, code: &Code, has_function: bool) -> String {
    let path = binary.path.display();
    let name = &selector.name;
    let missing_split_file = || {
        let dwarf = binary.dwarf()?;
        binary
            .find(&selector.pattern)
            .iter()
            .find_map(|(function, _)| dwarf.missing_split_file(function.address))
    };
    if let Some(missing) = missing_split_file() {
        return format!("`{name}` in {path} has no lines: {missing}");
    } else if let Within::Labels(glob) = &code.within
        && has_function
    {
        return format!("`{name}` in {path} has no label `{glob}` that the compiler has kept");
    } else if has_function && code.kind == Kind::Inline && !selector.has_file() {
        return format!("`{name}` is not inlined anywhere in {path}");
    } else if has_function {
        let dwarf = binary.dwarf();
        let own = binary
            .find(&selector.pattern)
            .into_iter()
            .find_map(|(function, _)| Some(dwarf?.lines(dwarf?.function_at(function.address)?)));
        let own = own.unwrap_or_default();
        let mut text = format!("no code of `{name}` is at that place in {path}");
        if let Some((line, _)) = own.first() {
            let numbers: Vec<_> =
                own.iter().take(40).map(|(line, _)| line.number.to_string()).collect();
            text += &format!("\n it has code in {}, at lines {}", line.file, numbers.join(", "));
        }
        return text;
    } else if binary.dwarf().is_some_and(|dwarf| !dwarf.inlined(&selector.pattern).is_empty()) {
        return format!(
            "`{name}` is inlined everywhere in {path}, so it has no call and no return\n \
             without .call or .return, the probe is at each inlined copy; `noinline` keeps the function"
        );
    }
    let names: Vec<_> =
        binary.functions.iter().map(|function| source_name(&function.symbol)).collect();
    let why = match () {
        () if binary.is_stripped => {
            "\n it is stripped, so only the functions that it exports have names; install its debug symbols"
        }
        () if binary.dwarf().is_none() => {
            "\n it has no debug information, so a function that was inlined cannot be seen"
        }
        () => "",
    };
    format!(
        "no function in {path} matches `{name}`{why}{}",
        nearest(name, &names.iter().map(|name| &**name).collect::<Vec<_>>())
    )
}

fn linkage_entries(
    binary: &Binary,
    code: &Code,
    selector: &Selector,
) -> Result<Vec<ProbeSite>, String> {
    let entries = binary
        .linkage_entries()
        .into_iter()
        .map(|(address, symbol)| ProbeSite::new(address, code.kind, source_name(&symbol)));
    let found: Vec<_> = entries.filter(|site| selector.pattern.matches(&site.function)).collect();
    if found.is_empty() {
        return Err(format!(
            "{} calls nothing that matches `{}` through its linkage table",
            binary.path.display(),
            selector.name
        ));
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
) -> Result<Vec<ProbeSite>, String> {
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
        return Err(format!(
            "`{}` calls no function of {} that matches `{glob}`",
            code.text,
            binary.path.display()
        ));
    }
    Ok(found)
}

/// Marks are written with `__`, and shown by other tools with `-`.
pub fn mark_pattern(code: &Code) -> Pattern {
    Pattern::new([code.text.replace('-', "__")])
}

fn marks(binary: &Binary, code: &Code) -> Result<Vec<ProbeSite>, String> {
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
    let path = binary.path.display();
    if all.is_empty() {
        return Err(format!("{path} has no USDT marks"));
    } else if found.is_empty() {
        let names: Vec<_> = all.iter().map(|mark| &*mark.name).collect();
        return Err(format!(
            "no mark in {path} matches `{}`{}",
            code.text,
            nearest(&code.text, &names)
        ));
    }
    Ok(found)
}
