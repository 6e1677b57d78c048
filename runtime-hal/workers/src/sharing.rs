//! Decides how finely to cut an op, and runs the pieces.

use crate::{
    pool::ThreadPool,
    projection::{Projected, Projection},
    queues::MOST_PIECES,
};
use std::{ops::Range, sync::Mutex, time::Duration};

/// For the estimate of work that only moves bytes.
pub const BYTES_COPIED_IN_A_CYCLE: usize = 16;
/// Less than this is over before a helper has its data.
const CYCLES_FOR_A_THREAD: u64 = 5000;
const CYCLES_FOR_A_PIECE: u64 = 60_000;
const MOST_PIECES_FOR_A_THREAD: usize = 8;
const MOST_UNEVEN_PIECES_FOR_A_THREAD: usize = 64;

/// Those who can share an op.
#[derive(Clone, Copy)]
pub enum Workers<'a> {
    Alone,
    Pool(&'a ThreadPool),
    Projected(&'a Projection),
}

#[derive(Clone, Copy)]
pub struct Piece {
    pub index: usize,
    pub count: usize,
    /// Less than the count of pieces, and than that of workers. No other piece has it meanwhile.
    pub worker: usize,
}

impl Piece {
    /// Its part of so many units.
    #[inline]
    pub fn of(self, units: usize) -> Range<usize> {
        if self.count == 1 { 0..units } else { units * self.index / self.count..units * (self.index + 1) / self.count }
    }
}

impl Workers<'_> {
    pub fn count(self) -> usize {
        match self {
            Self::Alone => 1,
            Self::Pool(pool) => pool.workers(),
            Self::Projected(projection) => projection.workers,
        }
    }

    pub fn projected(self) -> Projected {
        if let Self::Projected(projection) = self { projection.so_far() } else { Projected::default() }
    }

    /// For how long the other workers have had pieces, added over them. Only the difference of two means anything.
    pub fn help(self) -> Duration {
        if let Self::Pool(pool) = self { pool.help() } else { Duration::ZERO }
    }

    /// How many threads work of about this many cycles is worth.
    pub fn threads_for(self, cycles: u64) -> usize {
        ((cycles / CYCLES_FOR_A_THREAD) as usize).clamp(1, self.count().min(MOST_PIECES))
    }

    /// How many pieces to cut it into, so that a thread that is late or slow holds up little.
    pub fn pieces_for(self, cycles: u64) -> usize {
        self.cut(cycles, CYCLES_FOR_A_PIECE, MOST_PIECES_FOR_A_THREAD)
    }

    /// The same for work of which some parts may take far longer than others.
    pub fn uneven_pieces_for(self, cycles: u64) -> usize {
        self.cut(cycles, CYCLES_FOR_A_THREAD, MOST_UNEVEN_PIECES_FOR_A_THREAD)
    }

    fn cut(self, cycles: u64, cycles_for_a_piece: u64, most_for_a_thread: usize) -> usize {
        match self.threads_for(cycles) {
            1 => 1,
            threads => {
                let each = (cycles / cycles_for_a_piece) as usize / threads;
                (threads * each.clamp(1, most_for_a_thread)).min(MOST_PIECES)
            }
        }
    }

    /// Calls `work` with each piece, in this thread's floating-point mode, and returns when all are done.
    #[inline]
    pub fn share(self, count: usize, cycles: u64, work: impl Fn(Piece) + Sync) {
        let on_this_thread = |index| work(Piece { index, count, worker: 0 });
        match self {
            Self::Pool(pool) if count > 1 => {
                let in_mode = cpu::in_this_mode();
                pool.run(count, &|index, worker| in_mode(&|| work(Piece { index, count, worker })))
            }
            Self::Projected(projection) if count > 0 => projection.run(count, cycles, &on_this_thread),
            _ => (0..count).for_each(on_this_thread),
        }
    }

    /// Calls `work` with runs of whole rows of `data`, each with the number of its first row.
    pub fn share_rows<T: Send>(self, data: &mut [T], row: usize, cycles: u64, work: impl Fn(usize, &mut [T]) + Sync) {
        let Some(rows) = data.len().checked_div(row).filter(|rows| *rows > 0) else { return };
        let count = self.pieces_for(cycles).min(rows);
        if count == 1 && !matches!(self, Self::Projected(_)) {
            return work(0, data);
        }
        let mut rest = data;
        let run = |index| rest.split_off_mut(..row * Piece { index, count, worker: 0 }.of(rows).len()).map(Mutex::new);
        let runs = Vec::from_iter((0..count).filter_map(run));
        self.share(count, cycles, |piece| {
            work(piece.of(rows).start, &mut runs[piece.index].lock().expect("it is locked once"))
        });
    }

    pub fn for_each<T: Send>(self, items: &mut [T], cycles: u64, work: impl Fn(&mut T) + Sync) {
        self.share_rows(items, 1, cycles, |_, run| run.iter_mut().for_each(&work));
    }
}
