//! The hooks that one of the kernel's probe points stands for.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use ichno_bpf::KernelSymbol;
use ichno_bpf::btf::{Btf, Shape};
use ichno_bpf::hooks::{Hook, PerfEvent, Typed};
use ichno_capture::machine::Convention;
use ichno_script::{Names, Point};
use ichno_stream::nearest;
use ichno_symbols::{Pattern, alternatives};

use super::debug_files::{DebugFile, module_name};
use super::point::Modules;
use super::{Kernel, KernelPoint, Place, syscall_named};
use crate::errors::{KernelError, PointError};
use crate::point::{Code, Kind, Selector};
use crate::sites::{ProbeSite, find_sites};

const EVENT_FOLDERS: [&str; 2] = ["/sys/kernel/tracing/events", "/sys/kernel/debug/tracing/events"];

pub struct Found {
    pub hook: Hook,
    pub place: Place,
    pub is_return: bool,
    pub names: Names,
}

impl Kernel {
    /// Finding none is an error.
    pub fn find(&self, wanted: &KernelPoint, point: &Point) -> Result<Vec<Found>, PointError> {
        let perf = |event| Found {
            hook: Hook::Perf(event),
            place: Place::Perf,
            is_return: false,
            names: Names::new(point.to_string(), ""),
        };
        Ok(match wanted {
            KernelPoint::Tracepoint(glob) => self.tracepoints(glob)?,
            KernelPoint::Code { modules, code } => self.code(modules, code)?,
            KernelPoint::Perf(event) | KernelPoint::Data { symbol: None, event } => {
                vec![perf(*event)]
            }
            KernelPoint::Data { symbol: Some(name), event } => {
                let address = self.address_of(name)?;
                vec![perf(PerfEvent { address, ..*event })]
            }
            KernelPoint::Syscall { name, is_return } => {
                let call = name
                    .as_ref()
                    .map(|name| {
                        syscall_named(name).ok_or_else(|| PointError::NoSyscall(name.clone()))
                    })
                    .transpose()?;
                let stem =
                    name.as_ref().map_or("syscall_any".into(), |name| format!("syscall.{name}"));
                let names = Names::new(
                    stem + if *is_return { ".return" } else { "" },
                    name.as_deref().unwrap_or_default(),
                );
                vec![Found {
                    hook: Hook::Syscall(call.map(|call| call.usual_name)),
                    place: Place::Syscall(call),
                    is_return: *is_return,
                    names,
                }]
            }
            KernelPoint::Switched => return Err(PointError::OnlyInTrace),
        })
    }

    fn tracepoints(&self, text: &str) -> Result<Vec<Found>, PointError> {
        let (system, glob) = text.split_once(':').unwrap_or(("*", text));
        let is_glob = glob.contains(['*', '?', '{']);
        let found = |name: &str, btf: Option<Arc<Btf>>| Found {
            hook: Hook::Tracepoint(name.to_owned()),
            place: Place::Tracepoint(btf, name.to_owned()),
            is_return: false,
            names: Names::new(format!("kernel.trace({name:?})"), name),
        };
        let btf = match self.btf() {
            Err(_) if !is_glob => return Ok(vec![found(glob, None)]),
            btf => btf?,
        };
        let pattern = Pattern::new(alternatives(glob));
        let members = (is_glob && system != "*").then(|| members_of(system)).transpose()?;
        let is_wanted = |name: &&str| {
            pattern.matches(name)
                && members.as_ref().is_none_or(|members| members.iter().any(|own| own == name))
        };
        let of = |btf: &Arc<Btf>| {
            Vec::from_iter(
                btf.tracepoints().filter(is_wanted).map(|name| found(name, Some(btf.clone()))),
            )
        };
        let mut all = of(btf);
        if all.is_empty() || is_glob {
            all.extend(
                Self::modules()
                    .iter()
                    .flat_map(|module| self.btf_of(Some(module)))
                    .flat_map(|btf| of(&btf)),
            );
        }
        all.sort_by(|a, b| a.names.name.cmp(&b.names.name));
        all.dedup_by(|a, b| a.hook == b.hook);
        if all.is_empty() {
            return Err(PointError::NoTracepoint {
                name: text.to_owned(),
                nearest: nearest(glob, &Vec::from_iter(btf.tracepoints())),
            });
        }
        Ok(all)
    }

    fn code(&self, modules: &Modules, code: &Code) -> Result<Vec<Found>, PointError> {
        let selector = Selector::new(&code.text)?;
        if self.symbols().0.is_empty() {
            return Err(KernelError::HiddenAddresses.into());
        }
        let glob = if let Modules::Matching(glob) = modules { Some(glob) } else { None };
        let path = glob.filter(|glob| glob.contains('/')).map(Path::new);
        let modules_pattern = glob
            .map(|glob| Pattern::new([path.map_or_else(|| glob.replace('-', "_"), module_name)]));
        let is_inside = |symbol: &&KernelSymbol| match (&modules_pattern, &symbol.module) {
            (Some(pattern), module) => {
                module.as_ref().is_some_and(|module| pattern.matches(module))
            }
            (None, Some(module)) => matches!(modules, Modules::All) && **module != *"bpf",
            (None, None) => true,
        };
        // A part of a function is no call of it.
        let is_whole = |symbol: &&KernelSymbol| {
            symbol.is_code && !symbol.symbol.contains(".cold") && !symbol.symbol.contains(".part")
        };
        let all = || self.symbols().0.iter().filter(is_inside).filter(is_whole);
        // Few of the kernel's many symbols get past the first test, which is quick.
        let stem = selector.name.split(['*', '?', '[', '{']).next().unwrap_or_default();
        let has_name = |symbol: &&KernelSymbol| {
            symbol.symbol.starts_with(stem) && selector.pattern.matches(symbol.name())
        };
        let named: Vec<_> = self.symbols().0.iter().filter(has_name).collect();
        let mut symbols: Vec<_> =
            named.iter().copied().filter(is_inside).filter(is_whole).collect();
        symbols.dedup_by_key(|symbol| symbol.address);

        // One function of that name can be only the one in that file.
        let is_plain = !selector.has_file()
            || (symbols.len() == 1 && !selector.has_lines() && !selector.name.contains(['*', '?']));
        if is_plain && !matches!(code.kind, Kind::Statement | Kind::Inline) && !symbols.is_empty() {
            return Ok(self.functions(&symbols, &named, code.kind));
        } else if let Some(glob) = glob {
            let loaded: BTreeSet<_> = all().filter_map(|symbol| symbol.module.as_deref()).collect();
            let mut found = Vec::new();
            let mut reason = PointError::NoModule(glob.clone());
            for module in loaded {
                let described = self
                    .debug_file(Some(module), path)
                    .map_err(|reason| {
                        if is_plain && symbols.is_empty() {
                            return PointError::NoModuleFunction {
                                module: glob.clone(),
                                name: selector.name.clone(),
                            };
                        }
                        reason.into()
                    })
                    .and_then(|file| self.described(&file, Some(module), code, &symbols, &named));
                match described {
                    Ok(own) => found.extend(own),
                    Err(own) => reason = own,
                }
            }
            return if found.is_empty() { Err(reason) } else { Ok(found) };
        }
        let file = self.debug_file(None, None).map_err(|reason| {
            if !is_plain || !symbols.is_empty() {
                return reason.into();
            }
            // An optional point gets here too, and comparing all names would delay the start.
            let wanted = selector.name.as_bytes();
            let is_like = |name: &&str| {
                let name = name.as_bytes();
                name.len().abs_diff(wanted.len()) <= 2
                    && (name.first() == wanted.first() || name.last() == wanted.last())
            };
            let names: Vec<_> = self
                .symbols()
                .0
                .iter()
                .filter(|symbol| symbol.is_code)
                .map(|symbol| &*symbol.symbol)
                .filter(is_like)
                .collect();
            PointError::NoKernelFunction {
                name: selector.name.clone(),
                nearest: nearest(&selector.name, &names),
            }
        })?;
        self.described(&file, None, code, &symbols, &named)
    }

    /// The places that debug information gives. A call is probed as it would be without it.
    fn described(
        &self,
        file: &Arc<DebugFile>,
        module: Option<&str>,
        code: &Code,
        symbols: &[&KernelSymbol],
        named: &[&KernelSymbol],
    ) -> Result<Vec<Found>, PointError> {
        let running = |site: &ProbeSite| site.address.wrapping_add(file.slide);
        let (calls, mut inner): (Vec<_>, Vec<_>) =
            find_sites(&file.binary, code, true, &mut Vec::new())?
                .into_iter()
                .partition(|site| matches!(site.kind, Kind::Call | Kind::Return));
        inner.retain(|site| {
            self.symbols()
                .at(running(site))
                .is_some_and(|(symbol, _)| symbol.module.as_deref() == module)
        });
        let mut called = symbols.to_vec();
        called.retain(|symbol| calls.iter().any(|site| running(site) == symbol.address));
        let mut found = self.functions(&called, named, code.kind);
        found.extend(inner.into_iter().map(|site| instruction(site, file, module)));
        if found.is_empty() {
            return Err(PointError::Freed(code.text.clone()));
        }
        Ok(found)
    }

    /// `named` has every symbol that shares a name with one of these.
    fn functions(
        &self,
        symbols: &[&KernelSymbol],
        named: &[&KernelSymbol],
        kind: Kind,
    ) -> Vec<Found> {
        let mut counts: HashMap<&str, usize> = HashMap::default();
        for symbol in named {
            *counts.entry(&symbol.symbol).or_default() += 1;
        }
        let function = |symbol: &&KernelSymbol| {
            let name = symbol.name();
            let module = symbol.module.as_deref();
            // BTF goes by names, and the compiler changes the parameters of its own copies.
            let btf = if *symbol.symbol != *name {
                Err(KernelError::ChangedParameters(name.to_owned()))
            } else if counts[name] > 1 {
                Err(KernelError::SharedName(name.to_owned()))
            } else {
                self.btf_of(module)
            };
            let typed = btf.as_ref().ok().and_then(|btf| {
                let function = btf.function(name)?;
                let is_word =
                    |of| matches!(btf.shape(of), Shape::Integer { .. } | Shape::Pointer(_));
                let fits = function.parameters.len() <= Convention::C.argument_registers().len()
                    && function.parameters.iter().all(|(_, of)| is_word(*of))
                    && (function.result == 0 || is_word(function.result));
                fits.then(|| Typed {
                    id: function.id,
                    module: module.map(str::to_owned),
                    parameters: function.parameters.len(),
                })
            });
            let owner = owner(module);
            let suffix = match kind {
                Kind::Return => ".return",
                Kind::Call => ".call",
                _ => "",
            };
            Found {
                hook: Hook::Function { name: name.to_owned(), address: symbol.address, typed },
                place: Place::Function { name: name.to_owned(), address: symbol.address, btf },
                is_return: kind == Kind::Return,
                names: Names::new(format!("{owner}.function({name:?}){suffix}"), name),
            }
        };
        symbols.iter().map(function).collect()
    }
}

/// The first part of a probe point.
fn owner(module: Option<&str>) -> String {
    module.map_or("kernel".into(), |module| format!("module({module:?})"))
}

fn instruction(site: ProbeSite, file: &Arc<DebugFile>, module: Option<&str>) -> Found {
    let owner = owner(module);
    let line = site
        .line
        .as_ref()
        .map(|line| format!("@{}:{}", line.file, line.number))
        .unwrap_or_default();
    let place = format!("{}{line}", site.function);
    let point = if site.kind == Kind::Inline {
        format!("{owner}.function({place:?}).inline")
    } else {
        format!("{owner}.statement({place:?})")
    };
    Found {
        hook: Hook::Instruction {
            function: site.function.clone(),
            address: site.address.wrapping_add(file.slide),
        },
        names: Names::new(point, &site.function),
        place: Place::Instruction(site.into(), file.clone()),
        is_return: false,
    }
}

/// The tracepoints of the systems that match. Only tracefs tells them.
fn members_of(system: &str) -> Result<Vec<String>, PointError> {
    let folder = EVENT_FOLDERS.iter().find(|folder| std::fs::exists(folder).unwrap_or(false));
    let folder = folder.ok_or_else(|| PointError::NoTracefs { system: system.to_owned() })?;
    let paths = glob::glob(&format!("{folder}/{system}/*")).into_iter().flatten().flatten();
    Ok(paths.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
}
