//! A whole rail: `rail.rs` implements the trait, and this checks it against the trait's rules.
//!
//! ```text
//! cargo run --example unix_rail
//! ```

mod rail;

use anyhow::Result;
use manyrail_testkit::conformance;

use rail::UnixRail;

fn main() -> Result<()> {
    let open = || UnixRail::open().expect("a Unix socket opens");
    let report = conformance::check(|| (open(), open()))?;
    println!("the rail passed {} checks", report.passed.len());
    println!("it has no need of: {}", report.skipped.join(", "));
    Ok(())
}
