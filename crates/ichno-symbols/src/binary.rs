//! An executable or shared library, and its functions.

use std::path::{Path, PathBuf};

use object::{Object, ObjectKind, ObjectSymbol, SymbolKind};

#[derive(Debug)]
pub struct Binary {
    pub path: PathBuf,
    /// It can be loaded anywhere, and its addresses are relative to that place.
    pub is_relocatable: bool,
    /// By address; of several names for one, the best comes first.
    pub functions: Vec<Function>,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub address: u64,
    pub size: u64,
    pub symbol: String,
}

impl Binary {
    pub fn open(path: &Path) -> Result<Self, String> {
        let fail =
            |error: &dyn std::fmt::Display| format!("cannot read {}: {error}", path.display());
        let bytes = std::fs::read(path).map_err(|error| fail(&error))?;
        let file = object::File::parse(&*bytes).map_err(|_| fail(&"it is no ELF file"))?;
        let symbols = file.symbols().chain(file.dynamic_symbols());
        let defined =
            symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.is_definition());
        let mut functions: Vec<_> = defined
            .filter_map(|s| {
                Some(Function {
                    address: s.address(),
                    size: s.size(),
                    symbol: s.name().ok()?.to_owned(),
                })
            })
            .collect();
        functions.sort_by(|a, b| a.rank().cmp(&b.rank()));
        functions.dedup_by(|a, b| a.rank() == b.rank());
        Ok(Self {
            path: path.to_owned(),
            is_relocatable: file.kind() == ObjectKind::Dynamic,
            functions,
        })
    }

    /// The function that `address` lies in.
    pub fn function_at(&self, address: u64) -> Option<&Function> {
        let before = &self.functions[..self.functions.partition_point(|f| f.address <= address)];
        let start = before.last()?.address;
        let best = &before[before.partition_point(|f| f.address < start)];
        (address - start < best.size.max(1)).then_some(best)
    }
}

impl Function {
    fn rank(&self) -> (u64, bool, usize, &str) {
        (self.address, self.symbol.starts_with("__"), self.symbol.len(), &self.symbol)
    }
}
