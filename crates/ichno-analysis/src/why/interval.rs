//! One interval's causes in words, each with the place at which it held longest.

use std::cmp::Reverse;
use std::iter::successors;

use foldhash::HashMap;
use ichno_model::causes::{Activity, Agent, Amount};
use ichno_model::{Facts, Timelines};
use serde::Serialize;

use super::comparison::words;
use super::describe::Describer;
use super::report::{Cause, State, Why};

#[derive(Debug, Serialize)]
pub struct Explanation {
    /// The five states. Its own list of causes is empty.
    pub states: Why,
    pub causes: Vec<Worded>,
    /// What held the interval up at each time: its own thread, or the one that this waited for.
    pub path: Vec<Place>,
}

/// The causes that read the same.
#[derive(Debug, Serialize)]
pub struct Worded {
    pub text: String,
    pub state: State,
    pub total_ns: u128,
    /// Of the greatest of them.
    pub stack: Option<Vec<String>>,
    /// A cause that is known from samples has none.
    pub longest: Option<Place>,
    pub meanwhile: Vec<Worded>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Place {
    pub thread: u32,
    pub state: State,
    /// The thread that had the CPU, or that woke this one.
    pub other: Option<u32>,
    pub begin_ns: i64,
    pub end_ns: i64,
}

/// By the words of a cause and of those that it is within, the outermost first.
type Places = HashMap<Vec<String>, Place>;

pub fn explain(
    timelines: &mut Timelines,
    thread: u32,
    times: (i64, i64),
    facts: &Facts,
) -> Explanation {
    let (parts, legs) = timelines.explain_with_legs(thread, times, facts);
    let describer = Describer { timelines, entities: &facts.entities };
    let mut described = HashMap::default();
    let mut longest = Places::default();
    let mut path = Vec::new();
    for (index, leg) in legs.iter().enumerate() {
        let cause = timelines.causes.get(leg.cause);
        let (state, texts) = described.entry(leg.cause).or_insert_with(|| {
            let chain = successors(Some(cause), |inner| Some(timelines.causes.get(inner.within?)));
            let chain = Vec::from_iter(chain.map(|own| describer.cause(own, Amount::default())));
            (chain[0].state, Vec::from_iter(chain.iter().rev().map(words)))
        });
        let other = match cause.by {
            Some(Agent::Thread(other) | Agent::Outsider(other)) => Some(other),
            _ => None,
        };
        let place = Place {
            thread: leg.thread,
            state: *state,
            other,
            begin_ns: leg.begin,
            end_ns: leg.end,
        };
        let known = longest.entry(texts.clone()).or_insert(place);
        if leg.end.abs_diff(leg.begin) > known.end_ns.abs_diff(known.begin_ns) {
            *known = place;
        }
        // The legs of a waker come right after the wait that they explain.
        let next = legs.get(index + 1).map(|next| timelines.causes.get(next.cause));
        let is_passed_on = next.is_some_and(|next| next.within == Some(leg.cause));
        if !is_passed_on && cause.activity != Activity::Unknown {
            path.push(place);
        }
    }
    path.sort_by_key(|place| place.begin_ns);
    let mut states = describer.why(&parts.into_iter().collect());
    let causes = std::mem::take(&mut states.causes);
    Explanation { states, causes: worded(causes.iter().collect(), &[], &longest), path }
}

fn worded(causes: Vec<&Cause>, outer: &[String], longest: &Places) -> Vec<Worded> {
    let mut by_text = HashMap::<String, Vec<&Cause>>::default();
    for cause in causes {
        by_text.entry(words(cause)).or_default().push(cause);
    }
    let word = |(text, same): (String, Vec<&Cause>)| {
        let texts = [outer, std::slice::from_ref(&text)].concat();
        let meanwhile = same.iter().flat_map(|cause| &cause.meanwhile).collect();
        Worded {
            text,
            state: same[0].state,
            total_ns: same.iter().map(|cause| cause.ns).sum(),
            stack: same[0].stack.clone(),
            longest: longest.get(&texts).copied(),
            meanwhile: worded(meanwhile, &texts, longest),
        }
    };
    let mut all = Vec::from_iter(by_text.into_iter().map(word));
    all.sort_by_key(|own| (Reverse(own.total_ns), own.text.clone()));
    all
}
