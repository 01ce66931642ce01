//! The picture in text: a tree of sockets, links and ports, with the views of a wire tied together.

use anstyle::Style;

use super::picture::{Picture, Role, Row};
use crate::output::{BOLD, FAINT, GOOD, widest};

struct Line<'a> {
    branches: String,
    text: String,
    style: Style,
    row: Option<&'a Row<'a>>,
}

/// The vertical stroke that joins the views of one wire.
struct Tie {
    wire: usize,
    first: usize,
    last: usize,
    column: usize,
}

pub(super) fn draw(picture: &Picture) -> String {
    let lines = tree(picture);
    let ties = ties(&lines, picture.wires.len());
    let columns = ties.iter().map(|tie| tie.column + 1).max().unwrap_or(0);
    // A socket with a long list of CPUs must not push every wire off the screen.
    let width = widest(
        lines
            .iter()
            .filter(|line| line.style != BOLD)
            .map(|line| format!("{}{}", line.branches, line.text)),
    );

    let mut drawn = vec![format!("{BOLD}{}{BOLD:#}", picture.title), String::new()];
    for (number, line) in lines.iter().enumerate() {
        let Line {
            branches,
            text,
            style,
            row,
        } = line;
        let own = row.and_then(|row| ties.iter().find(|tie| tie.wire == row.wire));
        let leads_to_wire = row.filter(|_| own.is_none_or(|tie| tie.first == number));
        let padding = (width + 1).saturating_sub(widest([format!("{branches}{text}")]));
        let mut strokes = if row.is_some() {
            format!(" {}", "─".repeat(padding))
        } else {
            " ".repeat(padding + 1)
        };
        for column in 0..columns {
            let passing = ties
                .iter()
                .any(|tie| tie.column == column && (tie.first..=tie.last).contains(&number));
            let across = leads_to_wire.is_some() || own.is_some_and(|tie| column < tie.column);
            strokes.push(match own.filter(|tie| tie.column == column) {
                Some(tie) if tie.first == number => '┬',
                Some(tie) if tie.last == number => '┘',
                Some(_) => '┤',
                None if passing => '│',
                None if across => '─',
                None => ' ',
            });
            strokes.push(if across { '─' } else { ' ' });
        }
        if let Some(wire) = leads_to_wire.map(|row| &picture.wires[row.wire]) {
            strokes += &format!(
                " {}{}",
                wire.name,
                wire.rate
                    .map(|rate| format!(", {rate}"))
                    .unwrap_or_default()
            );
        }
        drawn.push(format!(
            "{branches}{style}{text}{style:#}{}",
            strokes.trim_end()
        ));
    }
    if let Some((whom, rest)) = picture.caption.split_first() {
        drawn.push(format!(
            "\n{whom}: {GOOD}◆{GOOD:#} home rail, {GOOD}●{GOOD:#} other rails"
        ));
        drawn.extend_from_slice(rest);
    }
    drawn.join("\n")
}

fn tree<'a>(picture: &'a Picture) -> Vec<Line<'a>> {
    let name_width = widest(picture.rows().map(|row| &row.port.name));
    let fork = |last| {
        if last {
            ("└─ ", "   ")
        } else {
            ("├─ ", "│  ")
        }
    };
    let mut lines = Vec::new();
    for place in &picture.places {
        let text = place
            .cpus
            .iter()
            .fold(place.name.clone(), |name, cpus| format!("{name}, {cpus}"));
        lines.push(Line {
            branches: String::new(),
            text,
            style: BOLD,
            row: None,
        });
        for (index, card) in place.cards.iter().enumerate() {
            let (branch, trunk) = fork(index + 1 == place.cards.len());
            let text = match card.link {
                Some(link) => link
                    .rate
                    .iter()
                    .fold(format!("PCIe {}", link.name), |name, rate| {
                        format!("{name}, {rate}")
                    }),
                None => "not on PCIe".into(),
            };
            lines.push(Line {
                branches: branch.into(),
                text,
                style: Style::new(),
                row: None,
            });
            for (index, row) in card.rows.iter().enumerate() {
                let (mark, style) = match row.role {
                    Role::Home => ('◆', GOOD),
                    Role::Rail => ('●', GOOD),
                    Role::Unused => ('○', Style::new()),
                    Role::Down => ('×', FAINT),
                };
                lines.push(Line {
                    branches: format!("{trunk}{}", fork(index + 1 == card.rows.len()).0),
                    text: format!("{mark} {:name_width$}  {}", row.port.name, row.facts),
                    style,
                    row: Some(row),
                });
            }
        }
    }
    lines
}

/// A tie for each wire with several views, in the first column that is free.
fn ties(lines: &[Line], wires: usize) -> Vec<Tie> {
    let mut spans: Vec<Option<(usize, usize)>> = vec![None; wires];
    for (number, row) in lines
        .iter()
        .enumerate()
        .filter_map(|(number, line)| Some((number, line.row?)))
    {
        spans[row.wire].get_or_insert((number, number)).1 = number;
    }
    let mut busy_until: Vec<usize> = Vec::new();
    let mut ties = Vec::new();
    for (wire, span) in spans.into_iter().enumerate() {
        let Some((first, last)) = span.filter(|(first, last)| first != last) else {
            continue;
        };
        let column = busy_until
            .iter()
            .position(|&end| end < first)
            .unwrap_or(busy_until.len());
        busy_until.resize(busy_until.len().max(column + 1), 0);
        busy_until[column] = last;
        ties.push(Tie {
            wire,
            first,
            last,
            column,
        });
    }
    ties
}
