//! Tools for testing rails, and what runs over them.

pub mod conformance;
pub mod fault;
#[doc(hidden)]
pub mod sim;
