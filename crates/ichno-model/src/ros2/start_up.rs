//! The events by which ROS 2 ties its handles to each other and to their names.

use std::ops::ControlFlow;

use foldhash::HashMap;
use ichno_ctf::decode::View;
use ichno_stream::{Decoded, Place, Reader};

use crate::circumstances::number;
use crate::gather::gather;
use crate::meaning::{Meaning, Process};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Node,
    Publisher,
    Subscription,
    SubscriptionObject,
    SubscriptionCallback,
    Service,
    ServiceCallback,
    Timer,
    TimerCallback,
    TimerNode,
    Symbol,
    Buffer,
    BufferOwner,
}

/// Each event with its integers, of which the first is the handle that it is about, and its texts.
const EVENTS: [(&str, Kind, &[&str], &[&str]); 13] = [
    ("rcl_node_init", Kind::Node, &["node_handle"], &["node_name", "namespace"]),
    (
        "rcl_publisher_init",
        Kind::Publisher,
        &["publisher_handle", "node_handle", "rmw_publisher_handle", "queue_depth"],
        &["topic_name"],
    ),
    (
        "rcl_subscription_init",
        Kind::Subscription,
        &["subscription_handle", "node_handle", "rmw_subscription_handle", "queue_depth"],
        &["topic_name"],
    ),
    (
        "rclcpp_subscription_init",
        Kind::SubscriptionObject,
        &["subscription", "subscription_handle"],
        &[],
    ),
    (
        "rclcpp_subscription_callback_added",
        Kind::SubscriptionCallback,
        &["callback", "subscription"],
        &[],
    ),
    ("rcl_service_init", Kind::Service, &["service_handle", "node_handle"], &["service_name"]),
    ("rclcpp_service_callback_added", Kind::ServiceCallback, &["callback", "service_handle"], &[]),
    ("rcl_timer_init", Kind::Timer, &["timer_handle", "period"], &[]),
    ("rclcpp_timer_callback_added", Kind::TimerCallback, &["callback", "timer_handle"], &[]),
    ("rclcpp_timer_link_node", Kind::TimerNode, &["timer_handle", "node_handle"], &[]),
    ("rclcpp_callback_register", Kind::Symbol, &["callback"], &["symbol"]),
    ("rclcpp_buffer_to_ipb", Kind::Buffer, &["buffer", "ipb"], &[]),
    ("rclcpp_ipb_to_subscription", Kind::BufferOwner, &["ipb", "subscription"], &[]),
];

pub(super) struct Statement {
    pub kind: Kind,
    pub process: Process,
    pub time: i64,
    /// In the order of [`EVENTS`]. Those that the event lacks are 0.
    pub numbers: [u64; 4],
    pub texts: [String; 2],
}

#[derive(Default)]
pub(super) struct Statements {
    /// In time order.
    pub all: Vec<Statement>,
    /// By the handle that they are about.
    about: HashMap<(Kind, Process, u64), Vec<usize>>,
}

impl Statements {
    pub fn read(reader: &Reader, meanings: &[Meaning]) -> Self {
        let layouts = reader.catalog().classes().map(|(trace, class)| {
            let name = class.name().strip_prefix("ros2:")?;
            let (_, kind, numbers, texts) = EVENTS.iter().find(|event| event.0 == name)?;
            let place = |name: Option<&&str>| Some(Place::find(trace, class, name?)?.0);
            Some((
                *kind,
                [0, 1, 2, 3].map(|n| place(numbers.get(n))),
                [0, 1].map(|n| place(texts.get(n))),
            ))
        });
        let layouts = Vec::from_iter(layouts);
        let take = |event: &Decoded<'_>| {
            let (kind, numbers, texts) = layouts[event.class_number()]?;
            let text = |place: Option<Place>| match place.map(|place| event.get(place).view()) {
                Some(View::Text(text)) => String::from_utf8_lossy(&text).into_owned(),
                _ => String::new(),
            };
            Some(Statement {
                kind,
                process: meanings[event.class_number()].process(event),
                time: event.entry.time,
                numbers: numbers.map(|place| number(event, place).unwrap_or(0)),
                texts: texts.map(text),
            })
        };
        let mut statements = Self::default();
        let _ = gather(
            reader,
            |class| layouts[class].is_some(),
            take,
            |own: Statement| {
                let about = statements.about.entry((own.kind, own.process, own.numbers[0]));
                about.or_default().push(statements.all.len());
                statements.all.push(own);
                ControlFlow::Continue(())
            },
        );
        statements
    }

    /// The last statement about `handle` before the one at `index`, and the first after it.
    fn around(&self, index: usize, kind: Kind, handle: u64) -> [Option<usize>; 2] {
        let about = self.about.get(&(kind, self.all[index].process, handle));
        let about = about.map_or(&[][..], Vec::as_slice);
        let (before, after) = about.split_at(about.partition_point(|&other| other <= index));
        [before.last().copied(), after.first().copied()]
    }

    pub fn before(&self, index: usize, kind: Kind, handle: u64) -> Option<usize> {
        self.around(index, kind, handle)[0]
    }

    pub fn after(&self, index: usize, kind: Kind, handle: u64) -> Option<usize> {
        self.around(index, kind, handle)[1]
    }

    /// For two statements of one constructor, whose order is not fixed.
    pub fn nearest(&self, index: usize, kind: Kind, handle: u64) -> Option<usize> {
        let distance = |other: &usize| self.all[*other].time.abs_diff(self.all[index].time);
        self.around(index, kind, handle).into_iter().flatten().min_by_key(distance)
    }

    /// What is said later of the same handle as at `index`, before that is used again.
    pub fn sequel(&self, index: usize, kind: Kind) -> Option<usize> {
        let Statement { kind: own, numbers: [handle, ..], .. } = self.all[index];
        let reuse = self.after(index, own, handle).unwrap_or(usize::MAX);
        self.after(index, kind, handle).filter(|&sequel| sequel < reuse)
    }
}
