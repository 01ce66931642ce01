//! Wait sets and poll sets, which stand for several queues and counters.

use std::sync::{Arc, Mutex, Weak};

use crate::domain::{Domain, Fabric};
use crate::error::Result;
use crate::lock;
use crate::sys::*;
use crate::wait::{WaitObject, Waitable, block};

/// Shares a new object, and enters it in its wait set if it has one.
pub(crate) fn enlist<T: Waitable + 'static>(member: T) -> Arc<T> {
    let member = Arc::new(member);
    if let Some(set) = &member.wait_object().set {
        let mut members = lock(&set.members);
        members.push(Arc::<T>::downgrade(&member));
    }
    member
}

/// Whether nothing uses `member`, which has then left its wait set. A thread in `fi_wait` holds the
/// members only under the set's lock, and so is not taken for a user.
pub(crate) fn discharge<T: Waitable>(member: &Arc<T>) -> bool {
    let set = member.wait_object().set.as_ref();
    let members = set.map(|set| lock(&set.members));
    let is_unused = Arc::strong_count(member) == 1;
    if let Some(mut members) = members.filter(|_| is_unused) {
        members.retain(|other| !std::ptr::addr_eq(other.as_ptr(), Arc::as_ptr(member)));
    }
    is_unused
}

pub(crate) struct WaitSet {
    _fabric: Arc<Fabric>,
    wait: WaitObject,
    members: Mutex<Vec<Weak<dyn Waitable>>>,
}

impl WaitSet {
    pub(crate) fn new(fabric: Arc<Fabric>, kind: fi_wait_obj) -> Result<WaitSet> {
        let kind = match kind {
            FI_WAIT_UNSPEC => FI_WAIT_FD,
            other => other,
        };
        Ok(WaitSet {
            _fabric: fabric,
            wait: WaitObject::new(kind, None)?,
            members: Mutex::default(),
        })
    }

    pub(crate) fn wait(&self, timeout: i32) -> Result {
        block(self, timeout, |_| self.has_news().then_some(())).ok_or(FI_ETIMEDOUT)
    }
}

impl Waitable for WaitSet {
    fn wait_object(&self) -> &WaitObject {
        &self.wait
    }

    fn has_news(&self) -> bool {
        let members = lock(&self.members);
        let open = members.iter().filter_map(Weak::upgrade);
        open.filter(|member| member.has_news()).count() > 0
    }

    fn hand_over(&self) {
        for member in lock(&self.members).iter().filter_map(Weak::upgrade) {
            member.hand_over();
        }
    }
}

pub(crate) struct PollSet {
    _domain: Arc<Domain>,
    /// Each with its context.
    members: Mutex<Vec<(Arc<dyn Waitable>, usize)>>,
}

impl PollSet {
    pub(crate) fn new(domain: Arc<Domain>) -> PollSet {
        PollSet {
            _domain: domain,
            members: Mutex::default(),
        }
    }

    pub(crate) fn add(&self, member: Arc<dyn Waitable>, context: usize) {
        let mut members = lock(&self.members);
        if !members.iter().any(|(other, _)| Arc::ptr_eq(other, &member)) {
            members.push((member, context));
        }
    }

    pub(crate) fn remove(&self, member: &Arc<dyn Waitable>) {
        lock(&self.members).retain(|(other, _)| !Arc::ptr_eq(other, member));
    }

    /// Gives `found` the place and context of up to `room` members that have news, and counts them.
    pub(crate) fn poll(&self, room: usize, mut found: impl FnMut(usize, usize)) -> usize {
        let mut members = lock(&self.members);
        let ready = members.iter().filter(|(member, _)| member.poll());
        let places = ready.take(room).enumerate();
        let count = (places.map(|(place, &(_, context))| found(place, context))).count();
        if count > 0 && count == room {
            // Those that did not fit go first in time.
            members.rotate_left(1);
        }
        count
    }
}
