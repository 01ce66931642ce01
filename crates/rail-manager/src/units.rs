//! Sizes, rates and times as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::ValueError;
use crate::text::quoted;

/// Parses a size in bytes: `65536`, `0x10000`, `64k`, `64KiB`, `1.5 MiB`.
///
/// `k`, `M`, `G` and `T` are powers of 1024 however they are spelt, as in UCX and Open MPI.
pub fn parse_size(text: &str) -> Result<u64, ValueError> {
    let size = || {
        if let Some(hex) = text.trim().to_lowercase().strip_prefix("0x") {
            return u64::from_str_radix(hex, 16).ok();
        }
        let (number, unit) = split_unit(text);
        let unit = unit.to_lowercase();
        let prefix = ["ib", "bytes", "byte", "b", "i"]
            .iter()
            .find_map(|tail| unit.strip_suffix(tail))
            .unwrap_or(&unit);
        scale(number, 1024u64.pow(prefix_power(prefix)?))
    };
    size().ok_or_else(|| {
        ValueError(format!(
            "{} is not a size; write it like 65536, \"64k\" or \"4 MiB\"",
            quoted(text)
        ))
    })
}

/// Parses a time such as `500ms`, `1.5 s` or `2min`. A bare number is seconds.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, ValueError> {
    const SECOND: u64 = 1_000_000_000;
    let (number, unit) = split_unit(text);
    let nanos = match unit.to_lowercase().as_str() {
        "us" | "µs" => Some(1_000),
        "ms" => Some(1_000_000),
        "" | "s" | "sec" | "secs" | "second" | "seconds" => Some(SECOND),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60 * SECOND),
        "h" | "hour" | "hours" => Some(3600 * SECOND),
        _ => None,
    };
    nanos
        .and_then(|nanos| scale(number, nanos))
        .map(Duration::from_nanos)
        .ok_or_else(|| {
            ValueError(format!(
                "{} is not a time; write it like \"500ms\", \"30s\" or \"5min\"",
                quoted(text)
            ))
        })
}

/// The speed of a wire or a PCIe link.
///
/// Parses from `100 Gb/s`, `100G`, `1gbit`, `250 Mbps` or, with a capital B for bytes, `12.5 GB/s`.
/// Prefixes are powers of 1000. A bare number is refused, since tools disagree on its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rate(u64);

impl Rate {
    /// A rate of so many bits a second.
    pub const fn from_bits_per_second(bits: u64) -> Self {
        Self(bits)
    }

    /// The rate in bits a second.
    pub const fn bits_per_second(self) -> u64 {
        self.0
    }

    /// The rate in bytes a second.
    pub const fn bytes_per_second(self) -> u64 {
        self.0 / 8
    }

    /// A rate that a device reports. Zero and below stand for unknown.
    pub(crate) fn reported(bits: f64) -> Option<Self> {
        (1.0..1e16).contains(&bits).then_some(Self(bits as u64))
    }
}

impl FromStr for Rate {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let rate = || {
            let (number, unit) = split_unit(text);
            let lower = unit.to_ascii_lowercase();
            let per_second = ["/sec", "/s", "ps"]
                .iter()
                .find_map(|tail| lower.strip_suffix(tail));
            let amount = per_second.unwrap_or(&lower);
            let (prefix, bits) = [
                ("bits", 1),
                ("bit", 1),
                ("bytes", 8),
                ("byte", 8),
                ("be", 1),
                ("b", 1),
                ("", 1),
            ]
            .iter()
            .find_map(|&(tail, bits)| Some((amount.strip_suffix(tail)?, bits)))?;
            let bits = if &unit[prefix.len()..amount.len()] == "B" {
                8
            } else {
                bits
            };
            let scaled = scale(number, bits * 1000u64.pow(prefix_power(prefix)?))?;
            (!amount.is_empty() && scaled > 0).then_some(Self(scaled))
        };
        rate().ok_or_else(|| {
            ValueError(format!(
                "{} is not a rate; write it with a unit, like \"100 Gb/s\", \"250mbit\" or \"12.5 GB/s\"",
                quoted(text)
            ))
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, prefix) = match self.0 {
            1_000_000_000.. => (1e9, "G"),
            1_000_000.. => (1e6, "M"),
            _ => (1e3, "k"),
        };
        write!(
            f,
            "{} {prefix}b/s",
            (self.0 as f64 / unit * 10.0).round() / 10.0
        )
    }
}

fn split_unit(text: &str) -> (&str, &str) {
    let text = text.trim();
    let end = text
        .find(|c: char| !c.is_ascii_digit() && !"._".contains(c))
        .unwrap_or(text.len());
    (&text[..end], text[end..].trim_start())
}

fn prefix_power(prefix: &str) -> Option<u32> {
    ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == prefix)
        .map(|power| power as u32)
}

/// A decimal number times `unit`, if that is a whole number that fits.
fn scale(number: &str, unit: u64) -> Option<u64> {
    let number = number.replace('_', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    let product = digits.checked_mul(unit.into())?;
    // A fraction of the smallest unit is a mistake; of a larger one (1.1 MiB), it is rounded down.
    (unit > 1 || product % divisor == 0).then(|| (product / divisor).try_into().ok())?
}
