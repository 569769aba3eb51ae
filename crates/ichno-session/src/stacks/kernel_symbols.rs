//! The names of the kernel's functions, from `/proc/kallsyms`.

/// In address order. It is empty where the kernel hides its addresses.
pub(super) struct KernelSymbols(Vec<(u64, Box<str>)>);

impl KernelSymbols {
    pub fn read() -> Self {
        let text = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        let symbol = |line: &str| {
            let mut words = line.split_ascii_whitespace();
            let address =
                u64::from_str_radix(words.next()?, 16).ok().filter(|&address| address != 0)?;
            let is_code = matches!(words.next()?, "t" | "T" | "w" | "W");
            // The compiler adds such words as `.isra.0` to its copies of a function.
            let name = words.next()?.split('.').next()?;
            is_code.then(|| (address, name.into()))
        };
        let mut symbols: Vec<_> = text.lines().filter_map(symbol).collect();
        symbols.sort_by_key(|(address, _)| *address);
        Self(symbols)
    }

    pub fn name(&self, address: u64) -> Option<&str> {
        let (_, name) = self.0[..self.0.partition_point(|(start, _)| *start <= address)].last()?;
        Some(name)
    }
}

/// Whether the function is one through which a tracepoint runs a program.
pub(super) fn is_tracing(name: &str) -> bool {
    ["bpf_trace_run", "__bpf_trace_", "__traceiter_", "bpf_prog_", "bpf_perf_event_output"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}
