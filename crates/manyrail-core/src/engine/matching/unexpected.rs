//! Messages that wait for a receive.

use slotmap::SlotMap;

use super::chains::Chains;
use super::{Arrival, Pattern, Shape};
use crate::Filter;
use crate::engine::ClaimId;
use crate::engine::wire::{Seq, Terms};

/// Each index costs every waiting message some time and memory. Further shapes search in order.
const MAX_INDEXES: usize = 12;

/// A message's bytes, or the way to get them.
pub(in crate::engine) enum Content<B> {
    Eager(B),
    Announced { transfer: Seq, terms: Terms },
}

impl<B: AsRef<[u8]>> Content<B> {
    /// The same content, with any bytes held as `hold` holds them.
    #[inline]
    pub(in crate::engine) fn map<'a, C>(&'a self, hold: impl FnOnce(&'a [u8]) -> C) -> Content<C> {
        match *self {
            Content::Eager(ref bytes) => Content::Eager(hold(bytes.as_ref())),
            Content::Announced { transfer, terms } => Content::Announced { transfer, terms },
        }
    }
}

pub(in crate::engine) struct Waiting {
    pub arrival: Arrival,
    pub content: Content<Vec<u8>>,
    claimed: bool,
}

pub(in crate::engine) struct Unexpected {
    messages: SlotMap<ClaimId, Waiting>,
    /// The first is by order of arrival. Others are made when a receive first needs them.
    indexes: Vec<(Shape, Chains<ClaimId>)>,
}

impl Default for Unexpected {
    fn default() -> Unexpected {
        Unexpected {
            messages: SlotMap::with_key(),
            indexes: vec![(Shape::ANY, Chains::default())],
        }
    }
}

impl Unexpected {
    pub(in crate::engine) fn push(&mut self, arrival: Arrival, content: Content<Vec<u8>>) {
        if self.messages.is_empty() && self.indexes.len() == MAX_INDEXES {
            self.indexes.truncate(1);
        }
        let id = self.messages.insert(Waiting {
            arrival,
            content,
            claimed: false,
        });
        for (shape, chains) in &mut self.indexes {
            chains.push(shape.pattern_of(&arrival), id);
        }
    }

    /// The oldest unclaimed message that `filter` takes.
    #[inline]
    pub(in crate::engine) fn find(&mut self, filter: &Filter) -> Option<(ClaimId, Arrival)> {
        if self.messages.is_empty() {
            return None;
        }
        let pattern = Pattern::of(filter);
        let id = match self.index(pattern.shape()) {
            Some(chains) => chains.first(&pattern),
            None => self
                .in_order(pattern.tagged)
                .find(|&id| pattern.shape().pattern_of(&self.messages[id].arrival) == pattern),
        }?;
        Some((id, self.messages[id].arrival))
    }

    /// Hides a message from `find`.
    pub(in crate::engine) fn claim(&mut self, id: ClaimId) {
        let Some(waiting) = self.messages.get_mut(id).filter(|waiting| !waiting.claimed) else {
            return;
        };
        waiting.claimed = true;
        for (shape, chains) in &mut self.indexes {
            chains.remove(shape.pattern_of(&waiting.arrival), id);
        }
    }

    pub(in crate::engine) fn take(&mut self, id: ClaimId) -> Option<Waiting> {
        self.claim(id);
        self.messages.remove(id)
    }

    fn index(&mut self, shape: Shape) -> Option<&Chains<ClaimId>> {
        let mut place = self.indexes.iter().position(|index| index.0 == shape);
        if place.is_none() && self.indexes.len() < MAX_INDEXES {
            let mut chains = Chains::default();
            for id in self.in_order(false).chain(self.in_order(true)) {
                chains.push(shape.pattern_of(&self.messages[id].arrival), id);
            }
            place = Some(self.indexes.len());
            self.indexes.push((shape, chains));
        }
        Some(&self.indexes[place?].1)
    }

    fn in_order(&self, tagged: bool) -> impl Iterator<Item = ClaimId> {
        let chains = &self.indexes[0].1;
        let first = chains.first(&Pattern {
            tagged,
            source: None,
            ignore: u64::MAX,
            tag: 0,
        });
        std::iter::successors(first, |&id| chains.after(id))
    }
}
