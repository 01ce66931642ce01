//! Results, as a table that grows a row at a time or as JSON.

use anstyle::AnsiColor::{Blue, Cyan, Green, Magenta, Yellow};
use anyhow::{Result, bail};
use manyrail::{Endpoint, Traffic};
use serde::{Deserialize, Serialize};

use crate::figures::{apportion, bytes, digits};
use crate::output::{self, BOLD};

const BAR: usize = 20;

/// The results at one size.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Row {
    pub(super) bytes: u64,
    pub(super) mbit: f64,
    pub(super) messages: u64,
    pub(super) seconds: f64,
    pub(super) latency_us: Option<f64>,
    pub(super) verified: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) fault: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) faster_rail_alone_mbit: Option<f64>,
    /// This end's rails, during the timed stream.
    pub(super) rails: Vec<RailBytes>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RailBytes {
    pub(super) name: String,
    pub(super) bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) paced_mbit: Option<u64>,
}

impl RailBytes {
    pub(super) fn of(endpoint: &Endpoint, counter: fn(&Traffic) -> u64) -> Vec<RailBytes> {
        let stats = endpoint.stats();
        stats
            .by_rail()
            .map(|(rail, _)| RailBytes {
                bytes: counter(&rail.traffic),
                name: rail.name.clone(),
                paced_mbit: None,
            })
            .collect()
    }

    pub(super) fn since(mut now: Vec<RailBytes>, before: &[RailBytes]) -> Vec<RailBytes> {
        for now in &mut now {
            let before = before.iter().find(|before| before.name == now.name);
            now.bytes = now
                .bytes
                .saturating_sub(before.map_or(0, |before| before.bytes));
        }
        now
    }
}

pub(super) struct Report {
    json: bool,
    results: Vec<Row>,
}

impl Report {
    pub(super) fn new(json: bool) -> Report {
        let results = Vec::new();
        Report { json, results }
    }

    /// Prints a line that belongs with the table.
    pub(super) fn note(&self, line: &str) -> Result<()> {
        if self.json {
            return Ok(());
        }
        output::print(line)
    }

    pub(super) fn add(&mut self, row: Row) -> Result<()> {
        if self.results.is_empty() {
            self.note(&format!("{BOLD}{}{BOLD:#}", heading(&row)))?;
        }
        self.note(&line(&row))?;
        self.results.push(row);
        Ok(())
    }

    /// Ends the output, given each rail's bytes over the whole run, and fails if any byte was wrong.
    pub(super) fn finish(self, rails: &[RailBytes]) -> Result<()> {
        if self.json {
            let all = serde_json::json!({ "results": self.results, "rails": rails });
            output::print(format_args!("{all:#}"))?;
        }
        self.note("")?;
        let width = rails.iter().map(|rail| rail.name.len()).max().unwrap_or(0);
        for (n, (rail, percent)) in rails.iter().zip(shares(rails, 100)).enumerate() {
            let (key, name, total) = (paint(n, 2), &rail.name, bytes(rail.bytes));
            self.note(&format!("{key} {name:width$} {total:>10} {percent:>4}%"))?;
        }
        if let Some(row) = self.results.iter().find(|row| !row.verified) {
            let fault = row.fault.as_deref().unwrap_or_default();
            bail!("data was corrupted: {}", fault.escape_debug());
        }
        self.note("Every byte was checked, and was right.")
    }
}

fn heading(row: &Row) -> String {
    let alone = row.faster_rail_alone_mbit.map_or("", |_| "   alone");
    format!("    size     latency     msg/s   Mbit/s{alone}  share of each rail")
}

fn line(row: &Row) -> String {
    let latency = match row.latency_us {
        None => "-".into(),
        Some(us @ 1000.0..) => format!("{} ms", digits(us / 1e3)),
        Some(us) => format!("{} µs", digits(us)),
    };
    let alone = row
        .faster_rail_alone_mbit
        .map(|mbit| format!("{:>8}", digits(mbit)));
    let cells = shares(&row.rails, BAR).into_iter().enumerate();
    let percents = shares(&row.rails, 100).into_iter();
    format!(
        "{:>8}{latency:>12}{:>10}{:>9}{}  {}{}{}",
        bytes(row.bytes),
        digits(row.messages as f64 / row.seconds),
        digits(row.mbit),
        alone.unwrap_or_default(),
        cells.map(|(n, cells)| paint(n, cells)).collect::<String>(),
        percents
            .map(|percent| format!(" {percent:>3}%"))
            .collect::<String>(),
        if row.verified { "" } else { "  CORRUPT" },
    )
}

fn shares(rails: &[RailBytes], total: usize) -> Vec<usize> {
    apportion(
        &rails.iter().map(|rail| rail.bytes).collect::<Vec<_>>(),
        total,
    )
}

/// A stretch of bar for rail `n`. Neighbours differ in shade too, for output without colour.
fn paint(n: usize, cells: usize) -> String {
    let shade = ["█", "▒", "▓", "░"][n % 4];
    let colour = [Cyan, Yellow, Magenta, Green, Blue][n % 5].on_default();
    format!("{colour}{}{colour:#}", shade.repeat(cells))
}
