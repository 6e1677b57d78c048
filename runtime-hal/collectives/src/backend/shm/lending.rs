//! Members lend their buffers to some of their number, which work on them in place.
//!
//! Each pins up a card that says where its buffers are. They meet, the workers work, and they meet again. A meeting
//! goes up and down a tree, in which each checks its children's calls, so no member has more than 17 to talk to.

use super::round::{Mailboxes, Round};
use crate::{
    backend::{
        call::Call,
        span::{Buffers, Span},
    },
    memory::Pool,
    model::{Group, Result},
};

/// Also the largest group in which every member posts to every other, which takes one hop where a tree takes two.
pub const FAN_OUT: usize = 16;

/// The offset and the length of the operand, and of the result.
type Card = [[usize; 2]; 2];

pub struct Lending<'a, const N: usize> {
    pub mailboxes: &'a Mailboxes<N>,
    pub pool: &'a Pool,
    pub call: &'a Call<'a>,
    pub group: &'a Group,
}

impl<const N: usize> Lending<'_, N> {
    /// The first `workers` members run `work`, which is told where to find each member's buffers.
    #[inline]
    pub fn run(
        &self,
        (send, recv): (&[u8], &mut [u8]),
        workers: usize,
        work: impl FnOnce(&dyn Fn(usize) -> Buffers) -> Result<()>,
    ) -> Result<()> {
        let (segment, me, is_alone) = (self.mailboxes.segment(), self.group.position, self.group.size() == 1);
        let needs_staging = |buffer: &[u8]| !is_alone && !self.pool.can_lend(buffer);
        let staged_send = needs_staging(send).then(|| self.pool.copy_of(send)).transpose()?;
        let mut staged_recv = needs_staging(recv).then(|| self.pool.allocate_for_peers(recv.len())).transpose()?;
        let (operand, result) = (staged_send.as_deref().unwrap_or(send), staged_recv.as_deref_mut().unwrap_or(recv));
        // SAFETY: both are borrowed until we return, and the workers divide the results among themselves.
        let ours = unsafe { Buffers::of(operand, result) };
        if is_alone {
            return work(&|_| ours);
        }
        let card: Card = [ours.operand, ours.result].map(|it| [segment.offset_of(it.bytes()), it.len()]);
        // SAFETY: peers read the card only between the two meetings of a call.
        unsafe { self.mailboxes.board_of(self.group.members[me]).pin(bytemuck::bytes_of(&card)) };
        let buffers_of = |member| {
            // SAFETY: the member pinned up its card before we met, and lends its buffers until we meet again.
            let [operand, result] = unsafe {
                let card = self.mailboxes.board_of(self.group.members[member]).pinned().cast::<Card>().read_unaligned();
                card.map(|[offset, length]| Span::new(segment.at(offset), length))
            };
            Buffers { operand, result }
        };
        let work = || if me < workers { work(&buffers_of) } else { Ok(()) };
        let outcome = match workers {
            1 => self.up().and_then(|()| work()).map(|()| self.down()),
            _ => self.meet().and_then(|()| work()).and_then(|()| self.meet()),
        };
        // A peer that has seen where our buffers are may wake up and use them, however long after we gave up.
        outcome.inspect_err(|_| self.pool.quarantine())?;
        if let Some(staged) = staged_recv {
            recv.copy_from_slice(&staged);
        }
        Ok(())
    }

    fn meet(&self) -> Result<()> {
        if self.group.size() > FAN_OUT {
            return self.up().map(|()| self.down());
        }
        let round = Round::with_everyone(self.mailboxes, self.call, self.group);
        round.post(|_| &[]);
        round.wait()
    }

    fn children(&self) -> Round<'_, N> {
        let first = self.group.position * FAN_OUT + 1;
        Round::with(self.mailboxes, self.call, self.group, first..(first + FAN_OUT).min(self.group.size()))
    }

    /// The first member returns once all have come, and each other once its parent has gone [down](Self::down).
    fn up(&self) -> Result<()> {
        self.children().wait_before_posting()?;
        let Some(parent) = self.group.position.checked_sub(1).map(|it| it / FAN_OUT) else { return Ok(()) };
        let round = Round::with(self.mailboxes, self.call, self.group, parent..parent + 1);
        round.post(|_| &[]);
        round.wait()
    }

    fn down(&self) {
        let children = self.children();
        children.post(|_| &[]);
        children.wake_peers();
    }
}
