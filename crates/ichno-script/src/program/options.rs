//! What the command line says of a script.

use ichno_stream::nearest;

use super::{Global, Type, Types};
use crate::diagnostic::{ScriptError, Source, Span};
use crate::value::Value;

#[derive(Clone, Debug)]
pub struct Options {
    /// The script has them as `$1` and `@1`.
    pub arguments: Vec<String>,
    /// The first values of globals, by their names.
    pub globals: Vec<(String, String)>,
    /// The user's. Those whose names end in `.stpm` hold macros.
    pub tapsets: Vec<Source>,
    pub is_for_trace: bool,
    /// The processor that the events come from, as `uname -m` names it.
    pub machine: String,
    /// A variable that cannot be read is 0.
    pub skips_bad_variables: bool,
    /// An error ends only that run of its handler.
    pub suppresses_errors: bool,
    /// The turns of a loop for which the kernel follows pointers.
    pub turns: usize,
    /// The entries of an array that declares no size.
    pub entries: Option<usize>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            arguments: Vec::new(),
            globals: Vec::new(),
            tapsets: Vec::new(),
            is_for_trace: false,
            machine: std::env::consts::ARCH.into(),
            skips_bad_variables: false,
            suppresses_errors: false,
            turns: 32,
            entries: None,
        }
    }
}

impl Options {
    /// Gives the globals that `-G` names their first values.
    pub(super) fn set_globals(
        &self,
        globals: &mut [Global],
        types: &mut Types,
    ) -> Result<(), ScriptError> {
        for (name, text) in &self.globals {
            let Some(global) = globals.iter_mut().find(|global| global.name == *name) else {
                let names: Vec<_> = globals.iter().map(|global| &*global.name).collect();
                return Err(ScriptError::NoSuchGlobal {
                    name: name.clone(),
                    nearest: nearest(name, &names),
                });
            };
            let number = match text.strip_prefix("0x") {
                Some(digits) => u64::from_str_radix(digits, 16).map(|number| number as i64),
                None => text.parse(),
            };
            let is_array = global.keys.as_ref().is_some_and(|keys| !keys.is_empty());
            let (value, own) = match (types.get(global.value), number) {
                (Some(Type::Number) | None, Ok(number)) if !is_array => {
                    (Value::Integer(number), Type::Number)
                }
                (Some(Type::Text) | None, _) if !is_array => (Value::text(text), Type::Text),
                (Some(Type::Number), _) if !is_array => {
                    return Err(ScriptError::GlobalIsNumber {
                        name: name.clone(),
                        text: text.clone(),
                    });
                }
                _ => {
                    return Err(ScriptError::GlobalIsNoScalar { name: name.clone() });
                }
            };
            types
                .join(global.value, own, Span::default())
                .expect("its type is this one, or not known yet");
            global.initial = Some(value);
        }
        Ok(())
    }
}
