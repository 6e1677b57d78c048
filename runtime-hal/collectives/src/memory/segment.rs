//! The memory that a host's ranks share: desks, then mailboxes, then each rank's pool.
//!
//! Between processes it is a memfd. That has no name, so nothing stays behind however the job ends,
//! and it does not count against `/dev/shm`. Only pages that are used take up memory.

use super::mailbox::{Doorbell, INLINE_BYTES, Mailbox};
use crate::{
    model::{Error, Fingerprint, Result},
    system::{cgroup, memfd, numa},
};
use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use std::{
    fs::File,
    io,
    ops::Range,
    sync::atomic::{AtomicBool, AtomicUsize},
};

/// What pools are laid out and counted in. It is a multiple of every system's page, and a huge page where those are of 4 KiB.
pub const HUGE_PAGE: usize = 2 << 20;
/// A quarter of the smallest common address space.
const MAX_BYTES: usize = 1 << 45;
/// Mailboxes grow with the square of the seats, so from this many on they are as small as can be.
const CROWD: usize = 257;
pub const CROWDED_INLINE_BYTES: usize = 96;

pub struct Segment {
    map: MmapRaw,
    /// Skips to a huge-page boundary.
    padding: usize,
    seats: usize,
    pool_bytes: usize,
    file: Option<File>,
    pub allowance: Option<Allowance>,
    /// With its swap.
    host_memory: usize,
}

/// A container's limit on memory, which bounds this process's pools and those of the others in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allowance {
    pub bytes: usize,
    /// The seat whose desk counts what they hold.
    pub keeper: usize,
}

/// How another process of the same user opens a segment.
#[derive(Clone, Serialize, Deserialize)]
pub struct SegmentAddress {
    file: memfd::Address,
    pool_bytes: usize,
}

/// What one rank shows to all the others.
#[repr(C)]
pub struct Desk {
    pub doorbell: Doorbell,
    /// Where it last had to wait, plus 1.
    pub core: AtomicUsize,
    /// The bytes that are held under an [`Allowance`].
    pub held: AtomicUsize,
    /// The rest count only on the first desk. The bytes of the pages that the host's pools have, in use or not.
    pub resident: AtomicUsize,
    /// How often a pool has grown while memory was short.
    pub pleas: AtomicUsize,
    /// Whether a process has undertaken to show the job's failure.
    pub is_reported: AtomicBool,
}

fn header_bytes(seats: usize) -> usize {
    let mailbox = match seats {
        ..CROWD => size_of::<Mailbox<Fingerprint>>(),
        _ => size_of::<Mailbox<Fingerprint, CROWDED_INLINE_BYTES>>(),
    };
    (seats * size_of::<Desk>() + seats * seats * mailbox).next_multiple_of(HUGE_PAGE)
}

fn refusal(action: &str, error: io::Error) -> Error {
    Error::System(format!("cannot {action} shared memory: {error}"))
}

impl Segment {
    /// Each pool may grow as large as the host's memory, as far as this process's limits allow.
    pub fn create(seats: usize, between_processes: bool) -> Result<Self> {
        let (memory, swap) = cgroup::host_memory();
        let limit = |resource| getrlimit(resource).current.map_or(usize::MAX, |bytes| bytes as usize);
        // What does not fit in a pool needs addresses too. Threads can reach it there, but other processes cannot.
        let mut total = MAX_BYTES.min(limit(Resource::As) / if between_processes { 2 } else { 16 });
        if between_processes {
            total = total.min(limit(Resource::Fsize));
        }
        let mut pool_bytes = (memory + swap).min(total.saturating_sub(header_bytes(seats)) / seats);
        let mut error = io::Error::other("the limit on address space or file size (ulimit -v, -f) is too low");
        while pool_bytes >= HUGE_PAGE {
            pool_bytes -= pool_bytes % HUGE_PAGE;
            let bytes = header_bytes(seats) + seats * pool_bytes;
            let file = between_processes.then(|| memfd::create("iree-collectives", bytes)).transpose();
            match file.and_then(|file| Self::map(file, seats, pool_bytes)) {
                Ok(segment) => return Ok(segment),
                Err(refused) => (error, pool_bytes) = (refused, pool_bytes / 2),
            }
        }
        Err(refusal("create", error))
    }

    pub fn address(&self) -> Option<SegmentAddress> {
        Some(SegmentAddress { file: memfd::Address::of(self.file.as_ref()?)?, pool_bytes: self.pool_bytes })
    }

    pub fn open(address: Option<&SegmentAddress>, seats: usize) -> Result<Self> {
        let open = || {
            let address = address.ok_or_else(|| io::Error::other("/proc is not mounted"))?;
            Self::map(Some(address.file.open()?), seats, address.pool_bytes)
        };
        open()
            .map_err(|error| Error::System(format!("{}; use --backend=mpi", refusal("open another process's", error))))
    }

    fn map(file: Option<File>, seats: usize, pool_bytes: usize) -> io::Result<Self> {
        let mut options = MmapOptions::new();
        options.len(header_bytes(seats) + seats * pool_bytes).no_reserve_swap();
        let map = match &file {
            Some(file) => options.map_raw(file)?,
            None => options.len(header_bytes(seats) + seats * pool_bytes + HUGE_PAGE).map_anon()?.into(),
        };
        let padding = if file.is_some() { 0 } else { map.as_ptr().align_offset(HUGE_PAGE) };
        // These are only advice. A core dump would read every page of every pool into being.
        let _ = map.advise(Advice::DontDump);
        let _ = map.advise(Advice::NoHugePage);
        let (memory, swap) = cgroup::host_memory();
        Ok(Self { map, padding, seats, pool_bytes, file, allowance: None, host_memory: memory + swap })
    }

    /// The offsets of the pool of one of this process's seats.
    pub fn pool(&self, seat: usize) -> Range<usize> {
        let start = header_bytes(self.seats) + seat * self.pool_bytes;
        start..start + self.pool_bytes
    }

    /// The most bytes that one rank may hold.
    pub fn rank_limit(&self) -> usize {
        self.allowance.map_or(self.host_memory, |it| it.bytes.next_multiple_of(HUGE_PAGE).min(self.host_memory))
    }

    /// Whether only this process's threads use it.
    pub fn is_private(&self) -> bool {
        self.file.is_none()
    }

    /// Without this a page would be near whichever peer wrote a result to it first.
    pub fn prefer_node(&self, seat: usize, node: usize) -> io::Result<()> {
        let offsets = self.pool(seat);
        numa::prefer_node(self.at(offsets.start), offsets.len(), node)
    }

    #[inline]
    pub fn at(&self, offset: usize) -> *mut u8 {
        // An offset from `offset_of` may lead outside the mapping.
        let start = self.map.as_mut_ptr().expose_provenance() + self.padding;
        std::ptr::with_exposed_provenance_mut(start.wrapping_add(offset))
    }

    /// For memory that [can be lent](super::Pool::can_lend).
    #[inline]
    pub fn offset_of(&self, bytes: &[u8]) -> usize {
        if bytes.is_empty() { 0 } else { bytes.as_ptr().expose_provenance().wrapping_sub(self.at(0).addr()) }
    }

    /// Whether these bytes are in it, with `margin` more on each side.
    #[inline]
    pub fn surrounds(&self, bytes: &[u8], margin: usize) -> bool {
        let offset = bytes.as_ptr().addr().wrapping_sub(self.at(0).addr());
        (margin..self.len()).contains(&offset) && offset + bytes.len() + margin <= self.len()
    }

    fn len(&self) -> usize {
        self.map.len() - self.padding
    }

    #[inline]
    pub fn desk(&self, seat: usize) -> &Desk {
        assert!(seat < self.seats);
        // SAFETY: it is in bounds and aligned, and began as zeros.
        unsafe { &*self.at(0).cast::<Desk>().add(seat) }
    }

    /// The most that one of its messages carries.
    #[inline]
    pub fn inline_bytes(&self) -> usize {
        if self.seats < CROWD { INLINE_BYTES } else { CROWDED_INLINE_BYTES }
    }

    #[inline]
    pub fn mailbox<const N: usize>(&self, from: usize, to: usize) -> &Mailbox<Fingerprint, N> {
        assert!(from < self.seats && to < self.seats && N == self.inline_bytes());
        // SAFETY: as for a desk.
        unsafe {
            &*self.at(self.seats * size_of::<Desk>()).cast::<Mailbox<Fingerprint, N>>().add(to * self.seats + from)
        }
    }

    /// Asks for huge pages. Most systems give shared memory none on a fault, but do on request.
    pub fn make_huge(&self, offsets: Range<usize>) {
        const MADV_COLLAPSE: i32 = 25;
        let _ = self.map.advise_range(Advice::HugePage, self.padding + offsets.start, offsets.len());
        // A huge page takes the place of one page of the page table, so with pages of 64 KiB it has 512 MiB.
        let huge_page = rustix::param::page_size().pow(2) / size_of::<u64>();
        let whole =
            (offsets.start.next_multiple_of(huge_page)..offsets.end - offsets.end % huge_page).step_by(huge_page);
        // Private memory gets them as it is used, except where small blocks have been.
        for offset in whole.take(if self.file.is_some() { usize::MAX } else { 1 }) {
            let page = self.at(offset).cast();
            // SAFETY: the range is mapped, and neither call changes what it holds. The kernel
            // collapses only a range that has a page.
            let refused = unsafe {
                libc::madvise(page, 1, libc::MADV_POPULATE_WRITE) | libc::madvise(page, huge_page, MADV_COLLAPSE)
            };
            if refused != 0 {
                return;
            }
        }
    }

    /// Gives the whole pages among `offsets` back to the system.
    ///
    /// # Safety
    /// Nothing may need what they hold.
    pub unsafe fn release(&self, offsets: Range<usize>) {
        let page = rustix::param::page_size();
        let (start, end) = (offsets.start.next_multiple_of(page), offsets.end - offsets.end % page);
        let advice = if self.file.is_some() { libc::MADV_REMOVE } else { libc::MADV_DONTNEED };
        // SAFETY: the range is mapped, and the caller gives up its contents. A refusal only keeps the pages.
        unsafe { libc::madvise(self.at(start).cast(), end.saturating_sub(start), advice) };
    }
}
