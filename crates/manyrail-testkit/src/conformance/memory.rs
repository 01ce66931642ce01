//! Memory that is lent to a rail, and watched for what the rail does to it.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use manyrail_core::{Payload, Span};

use super::rule::{Checked, Rule};

/// What memory holds before a rail may write it, and again once it may not.
const BLANK: u8 = 0xa5;
/// Blank bytes on either side of a block, which show an overrun.
const MARGIN: usize = 64;

/// Keeps every block of one check. It must outlive the rails, which may hold on to any of them.
#[derive(Default)]
pub(super) struct Arena(RefCell<Vec<Rc<Block>>>);

impl Arena {
    pub(super) fn blank(&self, len: usize) -> Rc<Block> {
        let block = Rc::new(Block {
            whole: Box::into_raw(vec![BLANK; len + 2 * MARGIN].into_boxed_slice()),
            fence: Cell::new(None),
        });
        self.0.borrow_mut().push(block.clone());
        block
    }

    pub(super) fn holding(&self, bytes: &[u8]) -> Rc<Block> {
        let block = self.blank(bytes.len());
        // SAFETY: the block is new, and just as long.
        unsafe { std::ptr::copy(bytes.as_ptr(), block.span().as_ptr(), bytes.len()) };
        block
    }

    /// Looks for writes outside any block, and in those that were taken back.
    pub(super) fn audit(&self) -> Checked {
        self.0.borrow().iter().try_for_each(|block| block.audit())
    }
}

pub(super) struct Block {
    whole: *mut [u8],
    /// The rule that forbids writing here, once one does.
    fence: Cell<Option<Rule>>,
}

impl Block {
    fn whole(&self) -> Span {
        // SAFETY: the arena keeps the allocation for longer than any rail lives.
        unsafe { Span::new(self.whole.cast(), self.whole.len()) }
    }

    pub(super) fn span(&self) -> Span {
        let len = self.whole.len() - 2 * MARGIN;
        self.whole().skip(MARGIN).take(len)
    }

    pub(super) fn lend(&self, range: Range<usize>) -> Payload<'_> {
        let part = self.span().skip(range.start).take(range.len());
        // SAFETY: the part lies in the block, which changes only when it is taken back.
        unsafe { Payload::lending(std::slice::from_raw_parts(part.as_ptr(), part.len())) }
    }

    pub(super) fn contents(&self) -> Vec<u8> {
        copy_of(self.span())
    }

    /// Blanks the block. From here on a write to it breaks `rule`, and a read finds the wrong bytes.
    pub(super) fn take_back(&self, rule: Rule) {
        let span = self.span();
        // SAFETY: the span lies in the allocation, and no reference to it is held.
        unsafe { span.as_ptr().write_bytes(BLANK, span.len()) };
        self.fence.set(Some(rule));
    }

    pub(super) fn is_blank(&self) -> bool {
        is_blank(self.span())
    }

    fn audit(&self) -> Checked {
        let (before, after) = (self.whole(), self.whole().skip(MARGIN + self.span().len()));
        Rule::Unchanged.require(
            is_blank(before.take(MARGIN)) && is_blank(after),
            "bytes were written outside the memory that was given for them",
        )?;
        self.fence.get().map_or(Ok(()), |rule| {
            rule.require(self.is_blank(), "bytes landed in the memory afterwards")
        })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: this came from `Box::into_raw`, and the rails are gone.
        drop(unsafe { Box::from_raw(self.whole) });
    }
}

fn copy_of(span: Span) -> Vec<u8> {
    // SAFETY: this module makes spans only of live blocks.
    unsafe { std::slice::from_raw_parts(span.as_ptr(), span.len()) }.to_vec()
}

/// Compares whole slices, which is quick in a debug build too.
fn is_blank(span: Span) -> bool {
    copy_of(span) == vec![BLANK; span.len()]
}
