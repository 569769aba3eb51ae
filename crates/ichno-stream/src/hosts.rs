//! Tells which traces come from one host.

use std::collections::HashMap;

use ichno_ctf::model::TraceClass;

use crate::trace::{Producer, host_name};

/// A number for each trace's host, counted from 0.
///
/// The id of the kernel's boot decides where there is one: containers differ in name and share a
/// kernel, and many machines are called `localhost`. A trace with neither is a host of its own.
pub(crate) fn number(classes: &[&TraceClass]) -> Vec<usize> {
    let mut boot_by_name = HashMap::new();
    for class in classes {
        if let (Some(name), Some(boot)) = (host_name(class), boot_id(class)) {
            boot_by_name.entry(name).or_insert(boot);
        }
    }
    let mut numbers = HashMap::new();
    let mut hosts = Vec::new();
    for (index, class) in classes.iter().enumerate() {
        let name = host_name(class);
        let boot = boot_id(class).or_else(|| boot_by_name.get(name?).copied());
        let key = match (boot, name) {
            (Some(boot), _) => Key::Boot(boot),
            (None, Some(name)) => Key::Name(name),
            (None, None) => Key::Trace(index),
        };
        let next = numbers.len();
        hosts.push(*numbers.entry(key).or_insert(next));
    }
    hosts
}

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Boot(&'a str),
    Name(&'a str),
    Trace(usize),
}

fn boot_id(class: &TraceClass) -> Option<&str> {
    let id = class.clocks.first()?.identity.uid.as_deref();
    id.filter(|_| Producer::of(class).follows_lttng())
}

#[cfg(test)]
mod tests {
    use ichno_ctf::model::{ClockClass, EnvironmentValue};

    use super::*;

    fn class(tracer: &str, name: &str, boot: Option<&str>) -> TraceClass {
        let mut clock = ClockClass::new("monotonic");
        clock.identity.uid = boot.map(str::to_owned);
        let environment = [("tracer_name", tracer), ("hostname", name)]
            .map(|(key, text)| (key.to_owned(), EnvironmentValue::Text(text.to_owned())));
        TraceClass { environment: environment.into(), clocks: vec![clock], ..Default::default() }
    }

    #[test]
    fn the_boot_decides_and_then_the_name() {
        let classes = [
            class("perf", "robot", None),
            class("lttng-modules", "robot", Some("first boot")),
            class("lttng-ust", "container", Some("first boot")),
            class("ichno", "robot", Some("second boot")),
            class("barectf", "", Some("constant")),
            class("barectf", "", Some("constant")),
        ];
        assert_eq!(number(&classes.each_ref()), [0, 0, 0, 1, 2, 3]);
    }
}
