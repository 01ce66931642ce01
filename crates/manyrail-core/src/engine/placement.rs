//! ofi_mrail's three ways to place a message, chosen by its size.

/// How one message is placed on lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// All of it on the home lane, for as long as that lane works.
    Fixed,
    /// All of it on one lane, each lane in turn.
    RoundRobin,
    /// Wherever it finishes earliest: a small message whole, a large one in chunks.
    #[default]
    Striping,
}

/// A [`Placement`] for each message size. The default stripes all sizes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placements(Vec<(u64, Placement)>);

impl Placements {
    /// The placement of the first entry whose bound is at least `size`, or else of the last entry.
    #[inline]
    pub fn for_size(&self, size: u64) -> Placement {
        let entry = self.0.iter().find(|(bound, _)| size <= *bound);
        entry
            .or(self.0.last())
            .map_or(Placement::Striping, |entry| entry.1)
    }
}

impl FromIterator<(u64, Placement)> for Placements {
    fn from_iter<I: IntoIterator<Item = (u64, Placement)>>(entries: I) -> Placements {
        Placements(entries.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_are_inclusive_and_the_last_entry_takes_the_rest() {
        let placements =
            Placements::from_iter([(10, Placement::Fixed), (20, Placement::RoundRobin)]);
        assert_eq!(placements.for_size(10), Placement::Fixed);
        assert_eq!(placements.for_size(11), Placement::RoundRobin);
        assert_eq!(placements.for_size(u64::MAX), Placement::RoundRobin);
        assert_eq!(Placements::default().for_size(0), Placement::Striping);
    }
}
