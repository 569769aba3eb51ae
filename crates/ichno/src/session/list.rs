//! `ichno session list`.

use clap::Args;
use ichno_control::{EventRule, Plan, Request, State, Status, ask};
use ichno_session::{KernelSources, Rule, printable};
use serde_json::json;

use crate::report::{self, Outcome};
use crate::table::Table;
use crate::units::grouped;

#[derive(Args)]
pub struct List {
    /// The session to show in full
    name: Option<String>,
    /// Write one JSON object
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(&self) -> Outcome {
        let all = match &self.name {
            Some(name) => vec![ask(name, &Request::Status)?.status],
            None => ichno_control::sessions()?,
        };
        let object = |Status { plan, pid, state, kept, lost, failure, .. }: &Status| {
            json!({
                "name": plan.name, "state": state, "pid": pid, "folder": plan.folder,
                "enabled": enabled(plan), "kept": kept, "lost": lost, "failure": failure,
            })
        };
        let sessions = json!({ "sessions": Vec::from_iter(all.iter().map(object)) });
        report::result(&sessions, self.json, |_| match &all[..] {
            [status] if self.name.is_some() => details(status),
            _ => overview(&all),
        })
    }
}

fn state_name(state: State) -> &'static str {
    ["created", "recording", "stopped", "ended"][state as usize]
}

pub fn overview(all: &[Status]) -> String {
    let row = |Status { plan, state, kept, lost, .. }: &Status| {
        [
            plan.name.clone(),
            state_name(*state).into(),
            plan.folder.display().to_string(),
            grouped(*kept),
            grouped(*lost),
        ]
    };
    Table::new(["session", "state", "folder", "kept", "lost"], 3, all.iter().map(row))
        .text()
        .unwrap_or_else(|| "no sessions\n".into())
}

pub fn details(Status { plan, pid, state, lines, failure, .. }: &Status) -> String {
    let mut text = vec![format!(
        "{}: {}, as process {pid}, in {}",
        plan.name,
        state_name(*state),
        plan.folder.display()
    )];
    text.extend(enabled(plan).iter().map(|options| format!("enabled: {}", printable(options))));
    text.extend(lines.iter().chain(failure).cloned());
    text.join("\n  ") + "\n"
}

/// As options of `enable`.
fn enabled(plan: &Plan) -> Vec<String> {
    let options = |name: &str, values: &[String]| {
        values.iter().map(|value| format!("{name}{value}")).collect::<Vec<_>>()
    };
    let rule =
        |EventRule { domain, rule: Rule { glob, exceptions, levels }, filter, .. }: &EventRule| {
            let mut words = vec![format!(
                "{}{glob}",
                ["-e ", "--all --kernel ", "--all --syscalls="][*domain as usize]
            )];
            words.extend(options("--exclude ", exceptions));
            match (*levels.start(), *levels.end()) {
                (_, u8::MAX) => {}
                (0, most) => words.push(format!("--loglevel {most}")),
                (_, only) => words.push(format!("--loglevel-only {only}")),
            }
            words.extend(options("--where ", filter.as_slice()));
            words.join(" ")
        };
    let KernelSources { sched, syscalls, events, stacks, sample_hz, is_machine_wide } =
        &plan.kernel;
    let mut all: Vec<_> = plan.rules.iter().filter(|rule| rule.is_enabled).map(rule).collect();
    all.extend(options("-f ", &plan.functions.include));
    all.extend(options("--mark ", &plan.functions.marks));
    all.extend(sched.then(|| "--sched".into()));
    all.extend(options("--syscalls=", syscalls));
    all.extend(options("--kernel ", events));
    all.extend(options("--stacks ", stacks));
    all.extend(sample_hz.map(|hz| format!("--sample={hz}")));
    all.extend(is_machine_wide.then(|| "--all".into()));
    all
}
