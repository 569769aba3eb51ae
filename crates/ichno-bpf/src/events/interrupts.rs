//! The events of interrupts, timers, page faults and signals, with lttng-modules' names and fields.

use super::class::*;
use super::layouts::{Layouts, argument};
use super::tracepoint::InterruptNews::{Enters, EntersSoftirq, Is, Leaves, LeavesSoftirq};
use super::tracepoint::{Family, Local, Source, Subject, Tracepoint, Use};
use crate::btf::Shape;

/// The processor's own interrupts, which have no handler: the kernel's name, and lttng-modules'.
const VECTORS: [(&str, &str, Source); 6] = [
    ("local_timer", "local_timer", Source::Timer),
    ("reschedule", "reschedule", Source::Cpu),
    ("call_function", "call_function", Source::Cpu),
    ("call_function_single", "call_function_single", Source::Cpu),
    ("irq_work", "irq_work", Source::Cpu),
    ("x86_platform_ipi", "ipi", Source::Device),
];

pub fn interrupts(layouts: &Layouts) -> Vec<Tracepoint> {
    let tracepoint = |name: &str, class: &Class| {
        Tracepoint::new(name, Family::Interrupts, Subject::RUNNING, class)
    };
    let softirq =
        |end| Class::new(&format!("irq_softirq_{end}")).number("vec", U32, argument(0)).clone();
    let mut entry = Class::new("irq_handler_entry");
    entry
        .number("irq", I32, argument(0))
        .text("name", layouts.member(&argument(1), "irqaction", "name"));
    let mut exit = Class::new("irq_handler_exit");
    exit.number("irq", I32, argument(0)).number("ret", I32, argument(2));
    // Each exit is attached first, so that no interrupt seems to go on for ever.
    let mut all = vec![
        tracepoint("irq_handler_exit", &exit).with_news(Leaves),
        tracepoint("irq_handler_entry", &entry).with_news(Enters(Source::Device)),
        tracepoint("softirq_exit", &softirq("exit")).with_news(LeavesSoftirq),
        tracepoint("softirq_entry", &softirq("entry")).with_news(EntersSoftirq),
        Tracepoint::new("softirq_raise", Family::Other, Subject::RUNNING, &softirq("raise")),
    ];
    for (own, name, source) in VECTORS {
        for (end, news) in [("exit", Leaves), ("entry", Enters(source))] {
            let mut class = Class::new(&format!("x86_irq_vectors_{name}_{end}"));
            class.number("vector", I32, argument(0));
            all.push(tracepoint(&format!("{own}_{end}"), &class).with_news(news));
        }
    }
    all
}

pub fn timers(layouts: &Layouts) -> Vec<Tracepoint> {
    let timer = argument(0);
    let tracepoint = |name, usage, class: &Class| {
        Tracepoint::new(name, Family::Other, Subject::object(timer.clone(), usage), class)
    };
    let coarse = |name| Class::new(name).number("timer", POINTER, timer.clone()).clone();
    let of_coarse = |path| layouts.member(&timer, "timer_list", path);
    let mut start = coarse("timer_start");
    start.number("function", POINTER, of_coarse("function")).number(
        "expires",
        U64,
        of_coarse("expires"),
    );
    start.number("now", U64, Local::Jiffies.read()).number("flags", U32, of_coarse("flags"));
    let mut expiry = coarse("timer_expire_entry");
    expiry.number("now", U64, Local::Jiffies.read()).number(
        "function",
        POINTER,
        of_coarse("function"),
    );
    expiry.number("baseclk", U64, argument(1));

    let fine = |name| {
        Class::new(&format!("timer_hrtimer_{name}"))
            .number("hrtimer", POINTER, timer.clone())
            .clone()
    };
    let of_fine = |path| layouts.member(&timer, "hrtimer", path);
    let mut fine_init = fine("init");
    fine_init.number("clockid", I32, argument(1)).number("mode", U32, argument(2));
    let mut fine_start = fine("start");
    fine_start.number("function", POINTER, of_fine("function")).number(
        "expires",
        I64,
        of_fine("node.expires"),
    );
    fine_start.number("softexpires", I64, of_fine("_softexpires")).number("mode", U32, argument(1));
    // Older kernels pass the time by its address.
    let now = layouts.btf().and_then(|btf| {
        match btf.shape(btf.arguments("hrtimer_expire_entry")?.get(1)?.1) {
            Shape::Pointer(_) => Some(argument(1)?.load(8)),
            _ => argument(1),
        }
    });
    let mut fine_expiry = fine("expire_entry");
    fine_expiry.number("now", I64, now).number("function", POINTER, of_fine("function"));
    vec![
        tracepoint("timer_init", Use::Mentions, &coarse("timer_init")),
        tracepoint("timer_start", Use::Claims, &start),
        tracepoint("timer_cancel", Use::Mentions, &coarse("timer_cancel")),
        tracepoint("timer_expire_entry", Use::Mentions, &expiry),
        tracepoint("timer_expire_exit", Use::Ends, &coarse("timer_expire_exit")),
        // Linux 6.15 has renamed it.
        Tracepoint::new("hrtimer_init", Family::Other, Subject::RUNNING, &fine_init),
        Tracepoint::new("hrtimer_setup", Family::Other, Subject::RUNNING, &fine_init),
        tracepoint("hrtimer_start", Use::Claims, &fine_start),
        tracepoint("hrtimer_cancel", Use::Mentions, &fine("cancel")),
        tracepoint("hrtimer_expire_entry", Use::Mentions, &fine_expiry)
            .with_news(Is(Source::Timer)),
        tracepoint("hrtimer_expire_exit", Use::Ends, &fine("expire_exit")),
    ]
}

pub fn page_faults(layouts: &Layouts) -> Vec<Tracepoint> {
    let tracepoint = |name: &str| {
        let mut class = Class::new(&format!("x86_exceptions_{name}"));
        class.number("address", POINTER, argument(0));
        class.number("ip", POINTER, layouts.member(&argument(1), "pt_regs", "ip"));
        class.number("error_code", Integer { is_hex: true, ..U8 }, argument(2));
        Tracepoint::new(name, Family::Other, Subject::RUNNING, &class)
    };
    ["page_fault_user", "page_fault_kernel"].map(tracepoint).into()
}
