//! The fabric, and a domain.

use std::sync::{Arc, Mutex};

use crate::event_queue::EventQueue;
use crate::name::Format;
use crate::region::Registry;

pub(crate) struct Fabric {
    /// The version of libfabric that the program was written for.
    pub(crate) api_version: u32,
}

pub(crate) struct Domain {
    pub(crate) fabric: Arc<Fabric>,
    pub(crate) format: Format,
    /// Nothing is ever written to it.
    pub(crate) events: Mutex<Option<Arc<EventQueue>>>,
    pub(crate) registry: Mutex<Registry>,
}

impl Domain {
    pub(crate) fn new(fabric: Arc<Fabric>, format: Format) -> Domain {
        Domain {
            fabric,
            format,
            events: Mutex::default(),
            registry: Mutex::default(),
        }
    }
}
