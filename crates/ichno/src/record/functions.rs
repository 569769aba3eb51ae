//! The options that choose functions and marks.

use std::time::Duration;

use clap::{ArgGroup, Args};
use ichno_session::{CallLimits, Functions};

use super::values::duration;

#[derive(Args)]
#[command(group(ArgGroup::new("probes").multiple(true)))]
pub struct FunctionArguments {
    /// Also record the calls of the functions that match, in any file or as GLOB@FILE (repeatable)
    #[arg(short, long = "function", value_name = "GLOB", value_delimiter = ',', group = "probes")]
    functions: Vec<String>,
    /// Leave out the functions that match, in any file or as GLOB@FILE (repeatable)
    #[arg(long, value_name = "GLOB", value_delimiter = ',', requires = "functions")]
    exclude_function: Vec<String>,
    /// Also record the USDT marks that match, as NAME or PROVIDER:NAME, with their arguments (repeatable)
    #[arg(long = "mark", value_name = "GLOB", value_delimiter = ',', group = "probes")]
    marks: Vec<String>,
    /// Record this argument of the functions: size, request->size, arg1, return or * (repeatable)
    #[arg(
        long = "arg",
        value_name = "[FUNCTION:]NAME",
        value_delimiter = ',',
        requires = "probes"
    )]
    values: Vec<String>,
    /// Only the outermost N levels of the recorded calls
    #[arg(long, value_name = "N", requires = "functions", value_parser = clap::value_parser!(u32).range(1..))]
    depth: Option<u32>,
    /// Only calls that take at least this long, such as 50us
    #[arg(long, value_name = "TIME", requires = "functions", value_parser = duration)]
    min_time: Option<Duration>,
}

impl FunctionArguments {
    pub fn functions(&self) -> Functions {
        Functions {
            include: self.functions.clone(),
            exclude: self.exclude_function.clone(),
            marks: self.marks.clone(),
            values: self.values.clone(),
            limits: CallLimits { depth: self.depth, min_time: self.min_time },
        }
    }
}
