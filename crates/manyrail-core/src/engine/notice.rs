//! What the engine has to tell the operator.

/// Something to tell the operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    /// How much it matters.
    pub level: Level,
    /// One line.
    pub text: String,
}

/// How much a [`Notice`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Operations have failed, or accepted messages are lost.
    Error,
    /// The job goes on, with less than it should have.
    Warn,
    /// A lane came or went in the ordinary way.
    Debug,
}
