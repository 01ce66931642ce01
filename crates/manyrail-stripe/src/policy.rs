//! ofi_mrail's three ways to place a message, chosen by its size.

/// How one message is placed on lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// All of it on the home lane, for as long as that lane works.
    Fixed,
    /// All of it on one lane, each lane in turn.
    RoundRobin,
    /// Wherever it finishes earliest: a small message whole, a large one in chunks.
    #[default]
    Striping,
}

/// A [`Policy`] for each message size. The default stripes all sizes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SizePolicies(Vec<(u64, Policy)>);

impl SizePolicies {
    /// The policy of the first entry whose bound is at least `size`, or else of the last entry.
    #[inline]
    pub fn for_size(&self, size: u64) -> Policy {
        let entry = self.0.iter().find(|(bound, _)| size <= *bound);
        entry
            .or(self.0.last())
            .map_or(Policy::Striping, |entry| entry.1)
    }
}

impl FromIterator<(u64, Policy)> for SizePolicies {
    fn from_iter<I: IntoIterator<Item = (u64, Policy)>>(entries: I) -> SizePolicies {
        SizePolicies(entries.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_are_inclusive_and_the_last_entry_takes_the_rest() {
        let policies = SizePolicies::from_iter([(10, Policy::Fixed), (20, Policy::RoundRobin)]);
        assert_eq!(policies.for_size(10), Policy::Fixed);
        assert_eq!(policies.for_size(11), Policy::RoundRobin);
        assert_eq!(policies.for_size(u64::MAX), Policy::RoundRobin);
        assert_eq!(SizePolicies::default().for_size(0), Policy::Striping);
    }
}
