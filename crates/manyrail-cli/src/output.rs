//! Results to stdout, all else to stderr.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();

/// Prints a result, in colour only on a terminal. A reader that has left, as `head` does, is no error.
pub(crate) fn print(result: impl Display) -> Result<()> {
    match writeln!(anstream::stdout(), "{result}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).context("cannot write the result")
        }
        _ => Ok(()),
    }
}

pub(crate) fn warn(warning: impl Display) {
    anstream::eprintln!("manyrail: {DOUBTFUL}warning{DOUBTFUL:#}: {warning}");
}

/// `1 port` or `2 ports`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The width of a column that holds `cells`.
pub(crate) fn widest<S: AsRef<str>>(cells: impl IntoIterator<Item = S>) -> usize {
    cells
        .into_iter()
        .map(|cell| cell.as_ref().chars().count())
        .max()
        .unwrap_or(0)
}
