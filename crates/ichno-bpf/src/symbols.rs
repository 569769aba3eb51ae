//! The names of the kernel's functions and variables, from `/proc/kallsyms`.

pub struct KernelSymbol {
    pub address: u64,
    /// With what the compiler has added to a copy of a function, such as `.isra.0`.
    pub symbol: Box<str>,
    pub module: Option<Box<str>>,
    pub is_code: bool,
}

impl KernelSymbol {
    pub fn name(&self) -> &str {
        self.symbol.split('.').next().unwrap_or_default()
    }

    /// Whether it is a function through which a probe runs a program.
    pub fn is_tracing(&self) -> bool {
        let prefixes = [
            "bpf_trace_run",
            "__bpf_trace_",
            "__traceiter_",
            "bpf_prog_",
            "bpf_perf_event_output",
            "bpf_trampoline_",
            "bpf_get_stack",
            "ftrace_trampoline",
        ];
        prefixes.iter().any(|prefix| self.symbol.starts_with(prefix))
    }
}

/// In address order. It is empty where the kernel hides its addresses.
pub struct KernelSymbols(pub Vec<KernelSymbol>);

impl KernelSymbols {
    pub fn read() -> Self {
        Self::parse(&std::fs::read_to_string("/proc/kallsyms").unwrap_or_default())
    }

    fn parse(text: &str) -> Self {
        let symbol = |line: &str| {
            let mut words = line.split_ascii_whitespace();
            let address =
                u64::from_str_radix(words.next()?, 16).ok().filter(|&address| address != 0)?;
            let kind = words.next()?;
            let symbol = words.next().filter(|symbol| {
                !symbol.starts_with("__pfx_") && !kind.eq_ignore_ascii_case("a")
            })?;
            let module = words.next().map(|module| module.trim_matches(['[', ']']).into());
            Some(KernelSymbol {
                address,
                symbol: symbol.into(),
                module,
                is_code: matches!(kind, "t" | "T" | "w" | "W"),
            })
        };
        let mut symbols: Vec<_> = text.lines().filter_map(symbol).collect();
        symbols.sort_by_key(|symbol| symbol.address);
        Self(symbols)
    }

    /// The symbol that `address` lies in, with its size.
    pub fn at(&self, address: u64) -> Option<(&KernelSymbol, u64)> {
        /// No function is as large, so a longer gap lies between two modules.
        const LARGEST: u64 = 1 << 20;
        let (before, after) =
            self.0.split_at(self.0.partition_point(|symbol| symbol.address <= address));
        let symbol = before.last()?;
        let size = after.first().map_or(LARGEST, |next| next.address - symbol.address).min(LARGEST);
        (address - symbol.address < size).then_some((symbol, size))
    }

    pub fn address(&self, name: &str) -> Option<u64> {
        self.0.iter().find(|symbol| *symbol.symbol == *name).map(|symbol| symbol.address)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_has_a_name_a_size_and_a_module() {
        let symbols = super::KernelSymbols::parse(
            "2000 t f.isra.0\t[m]\n1000 T g\n1ff0 t __pfx_f\n2040 d v\t[m]\n0 A hidden\n",
        );
        let at = |address| {
            symbols.at(address).map(|(found, size)| (found.name(), found.module.as_deref(), size))
        };
        assert_eq!(
            [at(0xfff), at(0x1fff), at(0x2001), at(1 << 40)],
            [None, Some(("g", None, 0x1000)), Some(("f", Some("m"), 0x40)), None]
        );
    }
}
