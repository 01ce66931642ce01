//! A TOML value that knows its place, so that every refusal can name a line.

use std::fmt::Display;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::{Error, ValueError, text};

/// A document, its name, and where its lines end.
pub(super) struct Source<'a> {
    name: &'a str,
    text: &'a str,
    line_ends: Vec<usize>,
}

impl<'a> Source<'a> {
    pub(super) fn new(name: &'a str, text: &'a str) -> Self {
        Self {
            name,
            text,
            line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect(),
        }
    }

    fn line_index(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset)
    }

    fn place(&self, offset: usize) -> String {
        format!("{} line {}", self.name, self.line_index(offset) + 1)
    }

    /// Quotes the line, and names a character that text pasted from a page brings along unseen.
    pub(super) fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let mut problem = format!("not valid TOML: {}", error.message());
        let Some(span) = error.span() else {
            return Error::invalid(self.name, problem);
        };
        let index = self.line_index(span.start);
        let line = self.text.lines().nth(index).unwrap_or_default();
        if !line.is_empty() {
            problem += &format!(", in {}", text::quoted(line));
        }
        let mut before_comment = line.chars().take_while(|&c| c != '#');
        if let Some(stray) = before_comment.find(|c| !c.is_ascii()) {
            problem += &format!(
                "; U+{:04X} is not ASCII: type plain spaces and straight quotes",
                u32::from(stray)
            );
        }
        Error::invalid(self.place(span.start), problem)
    }

    /// A table's entries, in the order of the file.
    pub(super) fn entries(&'a self, table: &'a DeTable<'a>) -> Vec<Value<'a>> {
        let mut entries: Vec<_> = table
            .iter()
            .map(|(key, value)| Value {
                source: self,
                key: key.get_ref(),
                offset: key.span().start,
                value,
            })
            .collect();
        entries.sort_by_key(|entry| entry.offset);
        entries
    }
}

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    source: &'a Source<'a>,
    pub(super) key: &'a str,
    offset: usize,
    value: &'a Spanned<DeValue<'a>>,
}

impl Value<'_> {
    /// The key as one of ours: whatever its letter case, with `-` taken for `_`.
    pub(super) fn keyword(&self) -> String {
        self.key.to_lowercase().replace('-', "_")
    }

    pub(super) fn place(&self) -> String {
        self.source.place(self.offset)
    }

    pub(super) fn refuse(&self, problem: impl Display) -> Error {
        Error::invalid(
            self.place(),
            format_args!("{}: {problem}", self.key.escape_debug()),
        )
    }

    pub(super) fn unknown_key(&self, valid: &[&str]) -> Error {
        Error::invalid(self.place(), text::unknown("key", self.key, valid))
    }

    fn expected(&self, what: &str) -> Error {
        self.refuse(format_args!(
            "expected {what}, found {}",
            self.value.get_ref().type_str()
        ))
    }

    pub(super) fn is_table(&self) -> bool {
        self.value.get_ref().is_table()
    }

    pub(super) fn entries(&self) -> Result<Vec<Self>, Error> {
        match self.value.get_ref() {
            DeValue::Table(table) => Ok(self.source.entries(table)),
            _ => Err(self.expected("a [section]")),
        }
    }

    /// An array's elements. Any other value is a list of one.
    pub(super) fn elements(&self) -> Vec<Self> {
        match self.value.get_ref() {
            DeValue::Array(array) => array
                .iter()
                .map(|value| Self {
                    value,
                    offset: value.span().start,
                    ..*self
                })
                .collect(),
            _ => vec![*self],
        }
    }

    /// A single value as text, so that `2` and `"2"` mean the same.
    pub(super) fn text(&self) -> Result<String, Error> {
        match self.value.get_ref() {
            DeValue::String(text) => Ok(text.trim().into()),
            DeValue::Integer(number) => match i128::from_str_radix(number.as_str(), number.radix())
            {
                Ok(number) => Ok(number.to_string()),
                Err(problem) => Err(self.refuse(problem)),
            },
            DeValue::Float(number) => Ok(number.as_str().into()),
            DeValue::Boolean(truth) => Ok(truth.to_string()),
            _ => Err(self.expected("a single value")),
        }
    }

    pub(super) fn parse<T>(
        &self,
        parser: impl FnOnce(&str) -> Result<T, ValueError>,
    ) -> Result<T, Error> {
        parser(&self.text()?).map_err(|problem| self.refuse(problem))
    }

    /// A whole number in `low..=high`, in decimal or hex.
    pub(super) fn number<T: TryFrom<u64>>(&self, low: u64, high: u64) -> Result<T, Error> {
        let text = self.text()?.to_lowercase();
        let number = text
            .strip_prefix("0x")
            .map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
        let number = number.ok().filter(|number| (low..=high).contains(number));
        number
            .and_then(|number| number.try_into().ok())
            .ok_or_else(|| {
                self.refuse(format_args!(
                    "{} is not a whole number from {low} to {high}",
                    text::quoted(&text)
                ))
            })
    }
}
