//! Pairs messages with receives, oldest first, at a cost that does not grow with their number.
//!
//! Programs use few *shapes* of filter: directed or not, and a mask or two. Under one shape a
//! message matches exactly one [`Pattern`], so each shape in use costs one hash lookup.

mod chains;
mod posted;
mod unexpected;

use std::hash::{Hash, Hasher};

pub(super) use posted::{Landing, Posted};
pub(super) use unexpected::{Content, Unexpected, Waiting};

use crate::{Filter, Message, PeerId};

/// A message as matching sees it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Arrival {
    pub message: Message,
    pub tagged: bool,
}

/// What a filter looks at.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Shape {
    directed: bool,
    ignore: u64,
}

/// What a filter asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Pattern {
    tagged: bool,
    source: Option<PeerId>,
    ignore: u64,
    tag: u64,
}

impl Hash for Pattern {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.tag);
        state.write_u64(self.ignore ^ self.source.map_or(0, |peer| u64::from(peer.0) + 1));
    }
}

impl Shape {
    const ANY: Shape = Shape {
        directed: false,
        ignore: u64::MAX,
    };

    /// The one pattern of this shape that takes `arrival`.
    #[inline]
    fn pattern_of(self, arrival: &Arrival) -> Pattern {
        Pattern {
            tagged: arrival.tagged,
            source: self.directed.then_some(arrival.message.source),
            ignore: self.ignore,
            tag: arrival.message.tag & !self.ignore,
        }
    }
}

impl Pattern {
    #[inline]
    fn of(filter: &Filter) -> Pattern {
        let ignore = filter.tag.map_or(u64::MAX, |_| filter.ignore);
        Pattern {
            tagged: filter.tag.is_some(),
            source: filter.source,
            ignore,
            tag: filter.tag.unwrap_or(0) & !ignore,
        }
    }

    #[inline]
    fn shape(&self) -> Shape {
        Shape {
            directed: self.source.is_some(),
            ignore: self.ignore,
        }
    }
}
