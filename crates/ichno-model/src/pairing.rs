//! The user's description of the two events that make a pair.

use ichno_ctf::model::EventRecordClass;
use ichno_stream::{Place, Reader, Trace, nearest};

use crate::error::Error;
use crate::meaning::PairEnd;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pairing {
    /// A glob each. With commas in both, the first of one goes with the first of the other.
    pub from: String,
    pub to: String,
    /// Each is a field of both events, or `FROM_FIELD=TO_FIELD`.
    pub matching: Vec<String>,
    pub across_threads: bool,
    /// A beginning has every end up to the next beginning with its key, and not only the first.
    pub fan_out: bool,
}

impl Pairing {
    /// By class number: what it is as a beginning, and as an end.
    pub(crate) fn ends(&self, reader: &Reader) -> Result<Vec<[Option<PairEnd>; 2]>, Error> {
        let classes: Vec<_> = reader.catalog().classes().collect();
        let mut ends = vec![[None, None]; classes.len()];
        for (globs, pair) in self.globs().into_iter().zip(0..=u8::MAX) {
            for (side, glob) in globs.into_iter().enumerate() {
                for number in classes_matching(reader, glob)? {
                    let (trace, class) = classes[number];
                    let place = |name| required_field(trace, class, name);
                    let matching = self.fields(side).map(place).collect::<Result<_, _>>()?;
                    ends[number][side].get_or_insert(PairEnd { pair, matching });
                }
            }
        }
        Ok(ends)
    }

    fn globs(&self) -> Vec<[&str; 2]> {
        let [from, to] = [&self.from, &self.to].map(|list| Vec::from_iter(list.split(',')));
        if from.len() != to.len() || from.len() == 1 {
            return vec![[&self.from, &self.to]];
        }
        from.into_iter().zip(to).map(|(from, to)| [from.trim(), to.trim()]).collect()
    }

    fn fields(&self, side: usize) -> impl Iterator<Item = &str> {
        self.matching.iter().map(move |both| {
            let names: [&str; 2] = both.split_once('=').unwrap_or((both, both)).into();
            names[side].trim()
        })
    }
}

pub(crate) fn required_field(
    trace: &Trace,
    class: &EventRecordClass,
    name: &str,
) -> Result<Place, Error> {
    let (place, _) = Place::find(trace, class, name).ok_or_else(|| Error::NoField {
        event: class.name().to_owned(),
        field: name.to_owned(),
        nearest: nearest(name, &Vec::from_iter(Place::names(trace, class))),
    })?;
    Ok(place)
}

/// The numbers of the classes whose names match, whatever is selected.
pub fn classes_matching(reader: &Reader, glob: &str) -> Result<Vec<usize>, Error> {
    let named = reader.unselected().0.named([glob])?;
    let numbers = 0..reader.catalog().classes().count();
    let found: Vec<_> = numbers.filter(|&number| named.wants(number)).collect();
    if found.is_empty() { Err(Error::NoEvent(glob.to_owned())) } else { Ok(found) }
}
