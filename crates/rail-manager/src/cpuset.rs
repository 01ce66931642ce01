//! Sets of CPUs.

use std::fmt;
use std::str::FromStr;

use crate::ValueError;
use crate::text::{check_size, quoted};

/// Eight times what Linux can be built for.
const MAX_CPUS: u32 = 1 << 16;
const MAX_TEXT: usize = 64 << 10;

/// A set of CPUs by their OS numbers, written as in `0-3,8`.
///
/// Numbers go up to 65535, and a list is at most 64 KiB long.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct CpuSet {
    /// The last word is never zero, so that equal sets compare equal.
    words: Vec<u64>,
}

impl CpuSet {
    /// Whether the set holds no CPU.
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// Whether the set holds `cpu`.
    pub fn contains(&self, cpu: u32) -> bool {
        self.words
            .get(cpu as usize / 64)
            .is_some_and(|word| word >> (cpu % 64) & 1 == 1)
    }

    /// Whether the two sets have a CPU in common.
    pub fn intersects(&self, other: &Self) -> bool {
        self.words.iter().zip(&other.words).any(|(a, b)| a & b != 0)
    }

    /// The CPUs, in rising order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        (0..self.words.len() as u32 * 64).filter(|&cpu| self.contains(cpu))
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for (index, &word) in other.words.iter().enumerate() {
            self.add_word(index, word);
        }
    }

    /// Adds `first..=last`, less any CPUs past the limit.
    pub(crate) fn add_range(&mut self, first: u32, last: u32) {
        let last = last.min(MAX_CPUS - 1);
        for index in first / 64..=last / 64 {
            let low = first.saturating_sub(index * 64);
            let high = (last - index * 64).min(63);
            self.add_word(
                index as usize,
                (u64::MAX << low) & (u64::MAX >> (63 - high)),
            );
        }
    }

    fn add_word(&mut self, index: usize, word: u64) {
        if word != 0 {
            self.words.resize(self.words.len().max(index + 1), 0);
            self.words[index] |= word;
        }
    }

    /// Parses a mask as sysfs and hwloc write it: groups of 32 bits in hex, highest first, where
    /// hwloc leaves a group of zeros empty. One long hex number, as taskset takes, is read too.
    pub(crate) fn from_mask(text: &str) -> Result<Self, ValueError> {
        check_size(text, MAX_TEXT)?;
        let bad = || {
            ValueError(format!(
                "{} is not a CPU mask; write it like 0x000000ff,0xffff0000",
                quoted(text)
            ))
        };
        let mut set = Self::default();
        let mut first = 0;
        for group in text.to_lowercase().rsplit(',').map(str::trim) {
            // hwloc's mark for "and every higher CPU".
            if group == "0xf...f" {
                set.add_range(first, MAX_CPUS);
                break;
            }
            let digits = group.strip_prefix("0x").unwrap_or(group);
            for (place, digit) in digits.chars().rev().enumerate() {
                let bits = u64::from(digit.to_digit(16).ok_or_else(bad)?);
                let cpu = first + 4 * place as u32;
                if bits != 0 && cpu >= MAX_CPUS {
                    return Err(bad());
                }
                set.add_word(cpu as usize / 64, bits << (cpu % 64));
            }
            first += 32 * digits.len().div_ceil(8).max(1) as u32;
        }
        Ok(set)
    }
}

impl FromStr for CpuSet {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        check_size(text, MAX_TEXT)
            .map_err(|problem| ValueError(format!("the CPU list is {problem}")))?;
        let mut set = Self::default();
        for item in text
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
        {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            match (first.trim().parse::<u64>(), last.trim().parse::<u64>()) {
                (Ok(_), Ok(last)) if last >= MAX_CPUS.into() => {
                    return Err(ValueError(format!(
                        "CPU {last} is past the limit of {}",
                        MAX_CPUS - 1
                    )));
                }
                (Ok(first), Ok(last)) if first <= last => set.add_range(first as u32, last as u32),
                _ => {
                    return Err(ValueError(format!(
                        "{} is not a CPU or a rising range; write a list like 0-3,8",
                        quoted(item)
                    )));
                }
            }
        }
        Ok(set)
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<u32> = self.iter().collect();
        let ranges: Vec<String> = cpus
            .chunk_by(|a, b| a + 1 == *b)
            .map(|run| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run[0].to_string(),
            })
            .collect();
        f.write_str(&ranges.join(","))
    }
}

impl fmt::Debug for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CpuSet({self})")
    }
}
