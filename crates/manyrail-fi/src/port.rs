//! An endpoint's driver, as the objects that are bound to the endpoint hold it.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use manyrail::driver::Driver;

use crate::ledger::Ledger;

pub(crate) type Port = Driver<Ledger>;

/// How long a process that exits with endpoints open waits for its last messages to arrive.
const EXIT_LINGER: Duration = Duration::from_secs(2);

/// Every open endpoint of the process.
pub(crate) static OPEN: Ports = Ports(Mutex::new(Vec::new()));

/// A small send completes while its bytes are still ours, and a program may then simply exit.
pub(crate) fn flush_before_exit() {
    let deadline = Instant::now() + EXIT_LINGER;
    // In a forked child, the lock may be held by a thread that is not there.
    if let Ok(ports) = OPEN.0.try_lock() {
        (ports.iter()).for_each(|port| port.flush_before_exit(deadline));
    }
}

/// The endpoints that an object is bound to.
///
/// They are used only under the list's lock. So an endpoint that has left every list is the last
/// holder of its driver, and the driver has stopped by the time that `fi_close` returns.
#[derive(Default)]
pub(crate) struct Ports(Mutex<Vec<Arc<Port>>>);

impl Ports {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Vec<Arc<Port>>> {
        crate::lock(&self.0)
    }

    pub(crate) fn add(&self, port: &Arc<Port>) {
        let mut ports = self.lock();
        if !ports.iter().any(|other| Arc::ptr_eq(other, port)) {
            ports.push(port.clone());
        }
    }

    pub(crate) fn remove(&self, port: &Arc<Port>) {
        let mut ports = self.lock();
        ports.retain(|other| !Arc::ptr_eq(other, port));
        ports.shrink_to_fit();
    }
}
