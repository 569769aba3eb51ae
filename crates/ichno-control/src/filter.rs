//! Lends the script language's expressions to the trace's writer: one for all events, or one for each rule.

use std::collections::BTreeSet;

use ichno_ctf::model::EventRecordClass;
use ichno_script::SelectionError;
use ichno_script::filter::{Live, LiveEvent};
use ichno_session::trace::{Candidate, Filter};

use crate::EventRule;

struct Expression(Live);

pub fn compile(text: &str) -> Result<Box<dyn Filter>, SelectionError> {
    Ok(Box::new(Expression(Live::new(text)?)))
}

impl Filter for Expression {
    fn add_class(&mut self, number: usize, class: &EventRecordClass) {
        self.0.add_class(number, class);
    }

    fn test(&self, number: usize, event: &Candidate<'_>) -> Option<bool> {
        let &Candidate { payload, time_ns, thread, cpu } = event;
        let event = LiveEvent {
            payload,
            time_ns,
            pid: thread.pid,
            tid: thread.tid,
            name: &thread.name,
            cpu,
        };
        self.0.test(number, &event)
    }

    fn uses_cpu(&self) -> bool {
        self.0.uses_cpu()
    }

    fn complaint(&self) -> Option<String> {
        self.0.complaint()
    }
}

/// An event is kept if any rule that enables it has no condition, or a true one.
struct ByRule {
    rules: Vec<(EventRule, Option<Box<dyn Filter>>)>,
    /// By class: the rules that enable it.
    matching: Vec<Vec<usize>>,
    tracked: Option<BTreeSet<u32>>,
}

/// `None` if nothing would be left out.
pub(crate) fn of_rules<'a>(
    rules: impl Iterator<Item = &'a EventRule>,
    tracked: Option<&BTreeSet<u32>>,
) -> Result<Option<Box<dyn Filter>>, SelectionError> {
    let compiled =
        rules.map(|rule| Ok((rule.clone(), rule.filter.as_deref().map(compile).transpose()?)));
    let rules: Vec<_> = compiled.collect::<Result<_, SelectionError>>()?;
    let is_needed = tracked.is_some() || rules.iter().any(|(_, filter)| filter.is_some());
    let filter = ByRule { rules, matching: Vec::new(), tracked: tracked.cloned() };
    Ok(is_needed.then(|| Box::new(filter) as Box<dyn Filter>))
}

impl Filter for ByRule {
    fn add_class(&mut self, number: usize, class: &EventRecordClass) {
        self.matching.resize(self.matching.len().max(number + 1), Vec::new());
        self.matching[number].clear();
        for (index, (rule, filter)) in self.rules.iter_mut().enumerate() {
            if rule.matches(class) {
                self.matching[number].push(index);
                if let Some(filter) = filter {
                    filter.add_class(number, class);
                }
            }
        }
    }

    fn test(&self, number: usize, event: &Candidate<'_>) -> Option<bool> {
        if self.tracked.as_ref().is_some_and(|pids| !pids.contains(&event.thread.pid)) {
            return Some(false);
        }
        let matching = self.matching.get(number)?;
        // Calls, the state dump and what `--sched` takes are enabled by no rule.
        let mut verdict = Some(matching.is_empty());
        for (_, filter) in matching.iter().map(|&index| &self.rules[index]) {
            match filter.as_ref().map_or(Some(true), |filter| filter.test(number, event)) {
                Some(true) => return Some(true),
                Some(false) => {}
                None => verdict = None,
            }
        }
        verdict
    }

    fn uses_cpu(&self) -> bool {
        self.rules.iter().flat_map(|(_, filter)| filter).any(|filter| filter.uses_cpu())
    }

    fn complaint(&self) -> Option<String> {
        self.rules.iter().flat_map(|(_, filter)| filter).find_map(|filter| filter.complaint())
    }
}
