//! PCI functions.

#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub(crate) physfn: Option<u32>,
}
