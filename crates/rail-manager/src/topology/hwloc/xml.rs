//! The parts of an hwloc XML document that bear on ports, read in one pass.

use std::collections::BTreeMap;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use crate::ValueError;

/// Real machines nest about twenty deep.
const MAX_DEPTH: usize = 128;

#[derive(Default)]
pub(super) struct Document {
    pub(super) major_version: u32,
    /// In document order, so a parent comes before its children.
    pub(super) objects: Vec<Object>,
    pub(super) host: Option<String>,
    pub(super) latencies: Latencies,
}

pub(super) struct Object {
    pub(super) parent: Option<usize>,
    attributes: Attributes,
    pub(super) infos: BTreeMap<String, String>,
}

/// The matrix of distances between NUMA nodes, row by row.
#[derive(Default)]
pub(super) struct Latencies {
    /// Empty in version 1, which keeps to the order of the document.
    pub(super) nodes: Vec<u32>,
    pub(super) values: Vec<u32>,
}

struct Attributes(Vec<(String, String)>);

/// An element that has been opened.
#[derive(Clone, Copy)]
enum Open {
    Topology,
    Object(usize),
    Latencies { base: f64 },
    Indexes,
    Values,
    Other,
}

impl Object {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.attributes.get(name)
    }

    pub(super) fn info(&self, name: &str) -> Option<&str> {
        self.infos.get(name).map(String::as_str)
    }
}

impl Attributes {
    fn read(element: &BytesStart) -> Result<Self, quick_xml::Error> {
        let mut all = Vec::new();
        // The check for repeated names takes quadratic time.
        for attribute in element.attributes().with_checks(false) {
            let attribute = attribute?;
            let name = String::from_utf8_lossy(attribute.key.as_ref()).into_owned();
            all.push((name, attribute.unescape_value()?.trim().to_owned()));
        }
        Ok(Self(all))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, value)| value.as_str())
    }

    fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }
}

impl Document {
    pub(super) fn parse(text: &str) -> Result<Self, ValueError> {
        let mut reader = Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        let mut document = Self::default();
        document.read(&mut reader).map_err(|problem| {
            let line = text
                .bytes()
                .take(reader.buffer_position() as usize)
                .filter(|&byte| byte == b'\n')
                .count()
                + 1;
            ValueError(format!(
                "line {line}: {problem}; make the file with `lstopo --whole-io machine.xml`"
            ))
        })?;
        Ok(document)
    }

    fn read(&mut self, reader: &mut Reader<&[u8]>) -> Result<(), String> {
        let malformed = |error: quick_xml::Error| format!("not valid XML: {error}");
        let mut stack: Vec<Open> = Vec::new();
        loop {
            match reader.read_event().map_err(malformed)? {
                Event::Start(_) if stack.len() == MAX_DEPTH => {
                    return Err(format!(
                        "elements nest deeper than the limit of {MAX_DEPTH}"
                    ));
                }
                Event::Start(element) => {
                    let attributes = Attributes::read(&element).map_err(malformed)?;
                    stack.push(self.open(
                        element.name().as_ref(),
                        attributes,
                        stack.last().copied(),
                    )?);
                }
                Event::End(_) => drop(stack.pop()),
                Event::Text(text) => {
                    let list = match stack.last() {
                        Some(Open::Indexes) => &mut self.latencies.nodes,
                        Some(Open::Values) => &mut self.latencies.values,
                        _ => continue,
                    };
                    list.extend(
                        String::from_utf8_lossy(&text)
                            .split_whitespace()
                            .flat_map(str::parse::<u32>),
                    );
                }
                Event::Eof if !stack.is_empty() => return Err("the XML is cut short".into()),
                Event::Eof if self.objects.is_empty() => {
                    return Err("not an hwloc XML topology".into());
                }
                Event::Eof => return Ok(()),
                _ => {}
            }
        }
    }

    fn open(
        &mut self,
        name: &[u8],
        attributes: Attributes,
        parent: Option<Open>,
    ) -> Result<Open, String> {
        const MEANS_LATENCY: u32 = 4;
        Ok(match (name, parent) {
            (b"topology", None) if self.major_version == 0 => {
                self.major_version = match attributes
                    .get("version")
                    .and_then(|version| version.split('.').next())
                {
                    None | Some("1") => 1,
                    Some("2") => 2,
                    Some("3") => 3,
                    Some(_) => {
                        return Err("only versions 1, 2 and 3 of hwloc's XML can be read".into());
                    }
                };
                Open::Topology
            }
            (_, None) => return Err("not an hwloc XML topology".into()),
            (b"object", Some(parent @ (Open::Topology | Open::Object(_)))) => {
                let parent = if let Open::Object(index) = parent {
                    Some(index)
                } else {
                    None
                };
                self.objects.push(Object {
                    parent,
                    attributes,
                    infos: BTreeMap::new(),
                });
                Open::Object(self.objects.len() - 1)
            }
            (b"info", Some(parent)) => {
                match (attributes.get("name"), attributes.get("value"), parent) {
                    (Some("HostName"), Some(host), _) => self.host = Some(host.into()),
                    (Some(name), Some(value), Open::Object(index)) => {
                        self.objects[index].infos.insert(name.into(), value.into());
                    }
                    _ => {}
                }
                Open::Other
            }
            (b"distances", _) if self.latencies.values.is_empty() => Open::Latencies {
                base: attributes.number("latency_base").unwrap_or(1.0),
            },
            (b"distances2", _)
                if self.latencies.values.is_empty()
                    && attributes.get("type") == Some("NUMANode")
                    && attributes
                        .number::<u32>("kind")
                        .is_none_or(|kind| kind & MEANS_LATENCY != 0) =>
            {
                Open::Latencies { base: 1.0 }
            }
            (b"latency", Some(Open::Latencies { base })) => {
                self.latencies.values.extend(
                    attributes
                        .number::<f64>("value")
                        .map(|value| (value * base).round() as u32),
                );
                Open::Other
            }
            (b"indexes", Some(Open::Latencies { .. })) => Open::Indexes,
            (b"u64values", Some(Open::Latencies { .. })) => Open::Values,
            _ => Open::Other,
        })
    }

    /// An object's parent, its parent's parent, and so on.
    pub(super) fn ancestors<'a>(&'a self, object: &'a Object) -> impl Iterator<Item = &'a Object> {
        std::iter::successors(Some(object), |object| self.objects.get(object.parent?)).skip(1)
    }

    pub(super) fn of_type<'a>(&'a self, types: &'a [&str]) -> impl Iterator<Item = &'a Object> {
        self.objects
            .iter()
            .filter(|object| object.get("type").is_some_and(|kind| types.contains(&kind)))
    }
}
