//! The picture as SVG: sockets, PCIe links, ports and wires in four columns, the plan in colour.

use quick_xml::escape::escape;

use super::picture::{Card, Picture, Place, Role};
use crate::output::widest;

const MARGIN: usize = 24;
const BOX_HEIGHT: usize = 44;
const ROW_PITCH: usize = 54;
const PLACE_GAP: usize = 18;
const LINE_HEIGHT: usize = 20;
/// Generous widths of a character, since the font is the viewer's.
const NAME_CHAR: usize = 9;
const NOTE_CHAR: usize = 7;
const LONGEST_NOTE: usize = 40;

const STYLE: &str = "\
text{font:14px sans-serif;fill:#1f2933}
.title{font-size:17px;font-weight:bold}
.heading,.note{font-size:12px;fill:#52606d}
.name{font-weight:bold}
.box rect{fill:#f5f7fa;stroke:#9aa5b1}
.planned rect{fill:#dff5ee;stroke:#0b8a6a;stroke-width:2}
.home rect{fill:#0b8a6a;stroke:#0b8a6a;stroke-width:2}
.home text{fill:#fff}
.down rect{fill:#fff;stroke-dasharray:4 3}
.down text{fill:#7b8794}
path{fill:none;stroke:#b8c2cc;stroke-width:1.5}
path.planned{stroke:#0b8a6a;stroke-width:3.5}";

#[derive(Clone, Copy)]
struct Column {
    left: usize,
    width: usize,
}

struct Canvas {
    sockets: Column,
    links: Column,
    ports: Column,
    wires: Column,
    /// Drawn in this order, so that the plan's lines lie over the others and under the boxes.
    plain_lines: String,
    planned_lines: String,
    shapes: String,
    /// The height and role of each view of each wire.
    views: Vec<Vec<(usize, Role)>>,
}

pub(super) fn draw(picture: &Picture) -> String {
    let mut canvas = Canvas::new(picture);
    canvas.text(MARGIN, MARGIN + 12, "title", &picture.title);
    let mut top = MARGIN + 44;
    for (column, heading) in [
        (canvas.sockets, "sockets"),
        (canvas.links, "PCIe links"),
        (canvas.ports, "ports"),
        (canvas.wires, "wires"),
    ] {
        canvas.text(column.left, top, "heading", heading);
    }
    top += 10;
    for place in &picture.places {
        top = canvas.place(place, top) + PLACE_GAP;
    }
    top = top.max(canvas.wires(picture) + PLACE_GAP);

    let width = canvas.wires.right() + MARGIN;
    for line in picture
        .caption
        .iter()
        .flat_map(|line| wrap(line, (width - 2 * MARGIN) / (NOTE_CHAR + 1)))
    {
        canvas.text(MARGIN, top + 4, "caption", &line);
        top += LINE_HEIGHT;
    }
    let height = top + MARGIN / 2;
    let Canvas {
        plain_lines,
        planned_lines,
        shapes,
        ..
    } = canvas;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" role=\"img\">\n\
         <title>{}</title>\n<style>\n{STYLE}\n</style>\n<rect width=\"{width}\" height=\"{height}\" rx=\"8\" fill=\"#fff\"/>\n\
         {plain_lines}{planned_lines}{shapes}</svg>\n",
        escape(&picture.title)
    )
}

impl Column {
    fn after(left: usize, name_chars: usize, note_chars: usize) -> Self {
        Self {
            left,
            width: 24 + (name_chars * NAME_CHAR).max(note_chars.min(LONGEST_NOTE) * NOTE_CHAR),
        }
    }

    fn right(self) -> usize {
        self.left + self.width
    }
}

impl Canvas {
    fn new(picture: &Picture) -> Self {
        let places = || picture.places.iter();
        let links = places()
            .flat_map(|place| &place.cards)
            .filter_map(|card| Some(&card.link?.name));
        let sockets = Column::after(
            MARGIN,
            widest(places().map(|place| &place.name)),
            widest(places().flat_map(|place| &place.cpus)),
        );
        let links = Column::after(sockets.right() + 36, widest(links), "rate unknown".len());
        let port_name = widest(picture.rows().map(|row| &row.port.name)) + " (home)".len();
        let ports = Column::after(
            links.right() + 44,
            port_name,
            widest(picture.rows().map(|row| &row.facts)),
        );
        let wires = Column::after(
            ports.right() + 130,
            widest(picture.wires.iter().map(|wire| &wire.name)),
            "rate unknown".len(),
        );
        let (plain_lines, planned_lines, shapes) = Default::default();
        Self {
            sockets,
            links,
            ports,
            wires,
            plain_lines,
            planned_lines,
            shapes,
            views: vec![Vec::new(); picture.wires.len()],
        }
    }

    /// Draws a socket and all that hangs on it. Returns the bottom edge.
    fn place(&mut self, place: &Place, top: usize) -> usize {
        let bottom = place
            .cards
            .iter()
            .fold(top, |top, card| self.card(card, top))
            .max(top + ROW_PITCH);
        let class = if place.own { "planned" } else { "" };
        let height = bottom - top - (ROW_PITCH - BOX_HEIGHT);
        self.labelled_box(
            self.sockets,
            (top, height),
            class,
            &place.name,
            place.cpus.as_deref().unwrap_or_default(),
        );
        bottom
    }

    fn card(&mut self, card: &Card, top: usize) -> usize {
        let first = top + BOX_HEIGHT / 2;
        let middle = first + (card.rows.len() - 1) * ROW_PITCH / 2;
        for (index, row) in card.rows.iter().enumerate() {
            let centre = first + index * ROW_PITCH;
            let from = if card.link.is_some() {
                (self.links.right(), middle)
            } else {
                (self.sockets.right(), centre)
            };
            self.line(from, (self.ports.left, centre), row.role.is_planned());
            let (class, suffix) = match row.role {
                Role::Home => ("home", " (home)"),
                Role::Rail => ("planned", ""),
                Role::Unused => ("", ""),
                Role::Down => ("down", ""),
            };
            self.centred_box(
                self.ports,
                centre,
                class,
                &format!("{}{suffix}", row.port.name),
                &row.facts,
            );
            self.views[row.wire].push((centre, row.role));
        }
        if let Some(link) = card.link {
            let planned = card.rows.iter().any(|row| row.role.is_planned());
            self.line(
                (self.sockets.right(), middle),
                (self.links.left, middle),
                planned,
            );
            self.centred_box(
                self.links,
                middle,
                if planned { "planned" } else { "" },
                &link.name,
                &rate_note(link.rate),
            );
        }
        top + card.rows.len() * ROW_PITCH
    }

    /// Draws each wire level with its first view, which no other wire can claim. Returns the bottom edge.
    fn wires(&mut self, picture: &Picture) -> usize {
        let mut bottom = 0;
        for (wire, views) in picture.wires.iter().zip(std::mem::take(&mut self.views)) {
            let Some(&(centre, _)) = views.first() else {
                continue;
            };
            for &(height, role) in &views {
                self.line(
                    (self.ports.right(), height),
                    (self.wires.left, centre),
                    role.is_planned(),
                );
            }
            let class = if views.iter().any(|(_, role)| role.is_planned()) {
                "planned"
            } else {
                ""
            };
            self.centred_box(self.wires, centre, class, &wire.name, &rate_note(wire.rate));
            bottom = bottom.max(centre + BOX_HEIGHT / 2);
        }
        bottom
    }

    fn line(&mut self, (x0, y0): (usize, usize), (x1, y1): (usize, usize), planned: bool) {
        let bend = (x0 + x1) / 2;
        let (layer, class) = if planned {
            (&mut self.planned_lines, " class=\"planned\"")
        } else {
            (&mut self.plain_lines, "")
        };
        *layer += &format!("<path{class} d=\"M{x0} {y0}C{bend} {y0} {bend} {y1} {x1} {y1}\"/>\n");
    }

    fn centred_box(&mut self, column: Column, centre: usize, class: &str, name: &str, note: &str) {
        self.labelled_box(
            column,
            (centre - BOX_HEIGHT / 2, BOX_HEIGHT),
            class,
            name,
            note,
        );
    }

    fn labelled_box(
        &mut self,
        Column { left, width }: Column,
        (top, height): (usize, usize),
        class: &str,
        name: &str,
        note: &str,
    ) {
        let class = format!("box {class}");
        self.shapes += &format!(
            "<g class=\"{}\"><rect x=\"{left}\" y=\"{top}\" width=\"{width}\" height=\"{height}\" rx=\"6\"/>\n",
            class.trim_end()
        );
        let centre = top + height / 2;
        self.text(left + 12, centre - 3, "name", name);
        let mut shown: String = note.chars().take(LONGEST_NOTE).collect();
        if shown.len() < note.len() {
            shown.push('…');
        }
        self.text(left + 12, centre + 13, "note", &shown);
        self.shapes += "</g>\n";
    }

    fn text(&mut self, x: usize, y: usize, class: &str, text: &str) {
        self.shapes += &format!(
            "<text x=\"{x}\" y=\"{y}\" class=\"{class}\">{}</text>\n",
            escape(text)
        );
    }
}

fn rate_note(rate: Option<rail_manager::Rate>) -> String {
    rate.map_or("rate unknown".into(), |rate| rate.to_string())
}

/// SVG 1.1 does not wrap text.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < width => *line += &format!(" {word}"),
            _ => lines.push(word.into()),
        }
    }
    lines
}
