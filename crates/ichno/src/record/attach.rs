//! The options that name running processes, and bound what is done to them.

use std::time::Duration;

use clap::Args;
use ichno_session::{Budget, Selector, Target};

use super::values::{self, Share};

/// What the probes of functions and marks may cost in each second, if the user says nothing.
const USUAL_BUDGET: Duration = Duration::from_millis(100);

#[derive(Args, Clone)]
#[group(skip)]
pub struct AttachArguments {
    /// Attach to a running process and its children: a pid, a name, a program's path, a cgroup, or a unit such as nginx.service (repeatable)
    #[arg(short = 'x', long = "attach", alias = "pid", value_name = "TARGET")]
    pub targets: Vec<String>,
    /// With -x: switch off the hottest probe while probes cost more than this share of one core [default: 10% for `record`'s functions and marks, else off]
    #[arg(long, value_name = "PERCENT|off", requires = "targets", value_parser = values::share)]
    budget: Option<Share>,
}

impl AttachArguments {
    pub fn selectors(&self) -> Vec<Selector> {
        self.targets.iter().flat_map(|text| text.parse()).collect()
    }

    pub fn target(&self) -> Option<Target> {
        (!self.targets.is_empty()).then(|| Target::Running(self.selectors()))
    }

    pub fn given_budget(&self) -> Option<Budget> {
        Some(Budget { time_per_second: self.budget?.0?, covers_tracepoints: true })
    }

    pub fn budget(&self) -> Option<Budget> {
        let usual = Budget { time_per_second: USUAL_BUDGET, covers_tracepoints: false };
        if self.budget.is_some() { self.given_budget() } else { Some(usual) }
    }
}
