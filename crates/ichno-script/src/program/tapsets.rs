//! The files that scripts share: the user's, and those that the command embeds. One of the latter is
//! parsed only once a script may need it.

use std::sync::LazyLock;

use foldhash::HashMap;
use wildmatch::WildMatch;

use super::Options;
use crate::diagnostic::{Diagnostic, Result, Source, Sources};
use crate::syntax::Parser;
use crate::syntax::lexer::{Kind, NO_C, Token, lex_at};
use crate::syntax::preprocess::preprocess;
use crate::syntax::script::{Alias, Function, Global, Probe, Script};

struct Embedded {
    name: &'static str,
    text: &'static str,
    /// The first components of its aliases.
    families: &'static [&'static str],
}

macro_rules! embed {
    ($($name:literal $(: $($family:literal)*)?,)*) => {
        &[$(Embedded {
            name: $name,
            text: include_str!(concat!("../../tapsets/", $name)),
            families: &[$($($family),*)?],
        }),*]
    };
}

const MACROS: &str = concat!(
    include_str!("../../tapsets/macros.stpm"),
    include_str!("../../tapsets/prometheus.stpm")
);
/// A file under `live/` serves only running programs, and one under `trace/` only traces.
const EMBEDDED: &[Embedded] = embed![
    "ansi.stp",
    "arguments.stp",
    "context.stp",
    "conversions.stp",
    "files.stp",
    "floats.stp",
    "flags.stp",
    "json.stp": "json_data",
    "memory.stp",
    "network.stp",
    "outside.stp": "input" "prometheus",
    "queues.stp",
    "speculation.stp",
    "stacks.stp",
    "stopwatches.stp",
    "tasks.stp",
    "syscall_any.stp": "syscall_any",
    "syscalls.stp": "syscall",
    "live/ancestry.stp",
    "live/block.stp": "ioblock" "ioblock_trace",
    "live/interrupts.stp": "irq_handler" "softirq" "workqueue",
    "live/memory.stp": "vm",
    "live/netdev.stp": "netdev" "netfilter",
    "live/perf.stp": "perf",
    "live/processes.stp": "process",
    "live/kprocess.stp": "kprocess",
    "live/profile.stp": "timer",
    "live/scheduler.stp": "scheduler",
    "live/signals.stp": "signal",
    "live/sockets.stp": "socket" "tcp" "udp",
    "live/target_set.stp",
    "live/vfs.stp": "vfs",
    "trace/scheduler.stp": "scheduler",
];

/// The embedded file that defines each function and global. Each begins a line of its own.
static INDEX: LazyLock<HashMap<(&str, &str), usize>> = LazyLock::new(|| {
    let definition = |line: &'static str| {
        let (keyword, rest) =
            line.split_once(' ').filter(|(first, _)| ["function", "global"].contains(first))?;
        Some((keyword, rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()?))
    };
    let files = EMBEDDED.iter().enumerate();
    files
        .flat_map(|(index, file)| {
            file.text.lines().filter_map(definition).map(move |key| (key, index))
        })
        .collect()
});

pub(super) fn function_names<'a>() -> impl Iterator<Item = &'a str> {
    INDEX.keys().filter(|(keyword, _)| *keyword == "function").map(|(_, name)| *name)
}

pub(super) struct Tapsets<'a> {
    sources: &'a mut Sources,
    options: &'a Options,
    macros: Vec<Vec<Token>>,
    /// What has not been taken from each. The user's come first in every search.
    own: Vec<Script>,
    embedded: HashMap<usize, Script>,
    pub warnings: Vec<Diagnostic>,
}

impl<'a> Tapsets<'a> {
    /// `sources` holds the script.
    pub fn new(sources: &'a mut Sources, options: &'a Options) -> Result<Self> {
        let mut tapsets = Self {
            sources,
            options,
            macros: Vec::new(),
            own: Vec::new(),
            embedded: HashMap::default(),
            warnings: Vec::new(),
        };
        let macros = tapsets
            .lex(Source { name: "tapsets/macros.stpm".into(), text: MACROS.into() }, true)?;
        tapsets.macros.push(macros);
        let (macros, scripts): (Vec<_>, Vec<_>) =
            options.tapsets.iter().partition(|file| file.name.ends_with(".stpm"));
        for file in macros {
            let tokens = tapsets.lex(file.clone(), false)?;
            tapsets.macros.push(tokens);
        }
        for file in scripts {
            match tapsets.lex(file.clone(), false).and_then(|tokens| tapsets.parse(&tokens, true)) {
                Ok(script) => tapsets.own.push(script),
                Err(error) => tapsets
                    .warnings
                    .push(error.span.says(format!("this tapset is left out: {}", error.message))),
            }
        }
        Ok(tapsets)
    }

    fn lex(&mut self, source: Source, is_embedded: bool) -> Result<Vec<Token>> {
        let text = source.text.clone();
        lex_at(&text, self.sources.add(source, is_embedded))
    }

    pub fn parse(&self, tokens: &[Token], is_tapset: bool) -> Result<Script> {
        let tokens =
            preprocess(tokens, &self.macros, &self.options.arguments, &self.options.machine)?;
        match tokens.iter().find(|token| token.kind == Kind::EmbeddedC) {
            Some(code) if !is_tapset => Err(code.span.says(NO_C)),
            _ => Parser::new(tokens).script(),
        }
    }

    fn serves(&self, file: &Embedded) -> bool {
        !file.name.starts_with(if self.options.is_for_trace { "live/" } else { "trace/" })
    }

    fn embedded(&mut self, index: usize) -> Result<&mut Script> {
        if !self.embedded.contains_key(&index) {
            let Embedded { name, text, .. } = EMBEDDED[index];
            let tokens =
                self.lex(Source { name: format!("tapsets/{name}"), text: text.into() }, true)?;
            let script = self.parse(&tokens, true)?;
            self.embedded.insert(index, script);
        }
        Ok(self.embedded.get_mut(&index).expect("it was just added"))
    }

    /// What `take` finds in the first of the user's files that has any. That file's probes come along.
    fn take_own<T>(
        &mut self,
        probes: &mut Vec<Probe>,
        take: impl Fn(&mut Script) -> Vec<T>,
    ) -> Vec<T> {
        for script in &mut self.own {
            let taken = take(script);
            if !taken.is_empty() {
                probes.append(&mut script.probes);
                return taken;
            }
        }
        Vec::new()
    }

    pub fn take_aliases(&mut self, family: &str, probes: &mut Vec<Probe>) -> Result<Vec<Alias>> {
        let glob = WildMatch::new(family);
        let take = |script: &mut Script| -> Vec<_> {
            script
                .aliases
                .extract_if(.., |alias| alias.names.iter().any(|name| glob.matches(name.family())))
                .collect()
        };
        let mut all = Vec::new();
        while let found = self.take_own(probes, take)
            && !found.is_empty()
        {
            all.extend(found);
        }
        for (index, file) in EMBEDDED.iter().enumerate() {
            if self.serves(file) && file.families.iter().any(|own| glob.matches(own)) {
                all.append(&mut self.embedded(index)?.aliases);
            }
        }
        Ok(all)
    }

    pub fn take_functions(
        &mut self,
        name: &str,
        count: usize,
        is_for_embedded: bool,
        probes: &mut Vec<Probe>,
    ) -> Result<Vec<Function>> {
        let take = |script: &mut Script| -> Vec<_> {
            script
                .functions
                .extract_if(.., |own| own.name == name && own.parameters.len() == count)
                .collect()
        };
        let own = if is_for_embedded { Vec::new() } else { self.take_own(probes, take) };
        match INDEX.get(&("function", name)) {
            Some(&index) if own.is_empty() => Ok(take(self.embedded(index)?)),
            _ => Ok(own),
        }
    }

    /// An embedded file's probes set up its globals, so they come along.
    pub fn take_global(&mut self, name: &str, probes: &mut Vec<Probe>) -> Result<Vec<Global>> {
        let take = |script: &mut Script| -> Vec<_> {
            script.globals.extract_if(.., |own| own.name == name).collect()
        };
        let own = self.take_own(probes, take);
        let Some(&index) = INDEX.get(&("global", name)).filter(|_| own.is_empty()) else {
            return Ok(own);
        };
        let script = self.embedded(index)?;
        probes.append(&mut script.probes);
        Ok(take(script))
    }

    pub fn take_probes(&mut self, name: &str, probes: &mut Vec<Probe>) -> Result<()> {
        if let Some(index) =
            EMBEDDED.iter().position(|file| file.name.ends_with(name) && self.serves(file))
        {
            probes.append(&mut self.embedded(index)?.probes);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Program;

    fn compile(text: String, is_for_trace: bool) -> Program {
        let options = Options { is_for_trace, ..Options::default() };
        Program::compile(Source { name: "test".into(), text }, options)
            .unwrap_or_else(|error| panic!("{error}"))
    }

    #[test]
    fn every_function_and_every_variable_of_an_alias_has_sound_types() {
        let options = Options::default();
        let mut sources = Sources::default();
        let mut tapsets = Tapsets::new(&mut sources, &options).unwrap();
        for (index, file) in EMBEDDED.iter().enumerate() {
            let script = tapsets.embedded(index).unwrap();
            let mut text = String::from("probe never {}\n");
            for function in &script.functions {
                assert_eq!(INDEX[&("function", &*function.name)], index, "{}", function.name);
                let arguments: Vec<_> =
                    (0..function.parameters.len()).map(|at| format!("a{at}")).collect();
                text += &format!("probe never {{ {}({}) }}\n", function.name, arguments.join(", "));
            }
            for alias in &script.aliases {
                let variables: Vec<_> =
                    alias.prologue.iter().flat_map(super::super::prologue::variables).collect();
                for name in alias.names.iter().filter(|name| !name.family().starts_with("__")) {
                    assert!(file.families.contains(&name.family()), "{name}");
                    text += &format!("probe {name} {{ println({}) }}\n", variables.join(", "));
                }
            }
            compile(text, file.name.starts_with("trace/"));
        }
    }

    #[test]
    fn a_script_keeps_its_own_names() {
        let text = r#"global count function task_pid(a) { return "own" }
            probe syscall.read { argv = "x"; count++; println(argstr, argv, task_pid("a"), ppid()) }"#;
        let program = compile(text.into(), false);
        assert_eq!(Vec::from_iter(program.globals.iter().map(|global| &*global.name)), ["count"]);
    }
}
