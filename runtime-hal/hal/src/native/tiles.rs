//! Runs a function for each tile of a batch, as [`Tiles`] describes.

use super::copies::copy;
use crate::error::Result;
use collectives::Pool;
use manifest::native::{Portion, Storage, Tiles, slot};
use std::{ops::Range, sync::OnceLock};
use workers::Workers;

/// Two cache lines, which CPUs fetch together.
const ALIGNMENT: usize = 128;
/// A shorter result is made in the worker's own memory, since a loop may keep its state there, next to another tile's.
const FEWEST_BYTES_IN_PLACE: usize = 4096;
/// Workers that share each op wait for each other after it, and read from each other's caches.
const LEAST_GAIN_OF_TURNS: usize = 3;

/// Calls the tile's function, with a table in which the scratch and the ports are filled in.
pub type Call<'a> = &'a (dyn Fn(&mut [usize], Turn) -> Result<()> + Sync);

/// Who runs a tile.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    /// Those who share its ops.
    pub workers: Workers<'a>,
    /// Of so many that run tiles at once. The first is the caller's thread.
    pub worker: usize,
    pub at_once: usize,
}

struct Batch<'a> {
    tiles: &'a Tiles,
    /// Of the operands, and then the results.
    tensors: &'a [usize],
    /// For each of those, where a worker's memory has room for its portion, if that may be needed.
    rooms: Vec<Option<usize>>,
    /// Where it has the function's first arguments.
    positions: usize,
    bytes_for_a_worker: usize,
}

/// # Safety
/// `tensors` must be the addresses of the operands, and of results that nothing else uses meanwhile.
pub unsafe fn run(tiles: &Tiles, tensors: &[usize], pool: &Pool, workers: Workers, call: Call) -> Result<()> {
    let (batch, cycles) = (Batch::new(tiles, tensors), tiles.cycles.saturating_mul(tiles.count() as u64));
    let pieces = workers.uneven_pieces_for(cycles).min(tiles.count());
    // A few long tiles leave workers idle, who could share each one's ops instead.
    let rounds = tiles.count().div_ceil(workers.count());
    let takes_turns = tiles.width.min(workers.count()) * rounds > LEAST_GAIN_OF_TURNS * tiles.count();
    let at_once = if takes_turns { 1 } else { pieces.min(workers.count()) };
    let (block, failure) = (pool.allocate(at_once * batch.bytes_for_a_worker)?, OnceLock::new());
    let memory = block.start().expose_provenance();
    let run_some = |numbers: Range<usize>, worker: usize, workers: Workers| {
        let (mut slots, memory) = (vec![0; tiles.slots], memory + worker * batch.bytes_for_a_worker);
        let turn = Turn { workers, worker, at_once };
        for number in numbers.take_while(|_| failure.get().is_none()) {
            // SAFETY: guaranteed by the caller. The memory is this worker's alone.
            if let Err(error) = unsafe { batch.run_one(number, memory, &mut slots, turn, call) } {
                failure.get_or_init(|| error);
            }
        }
    };
    if takes_turns {
        run_some(0..tiles.count(), 0, workers);
    } else {
        workers.share(pieces, cycles, |piece| run_some(piece.of(tiles.count()), piece.worker, Workers::Alone));
    }
    failure.into_inner().map_or(Ok(()), Err)
}

impl<'a> Batch<'a> {
    fn new(tiles: &'a Tiles, tensors: &'a [usize]) -> Self {
        let mut end = tiles.scratch_bytes.next_multiple_of(ALIGNMENT);
        let mut reserve = |bytes: usize| {
            let start = end;
            end += bytes.next_multiple_of(ALIGNMENT);
            start
        };
        let is_gathered = |portion: Portion| matches!(portion, Portion::Members { rows: 2.., .. });
        let operands = tiles.operands.iter().map(|&(portion, is_written)| is_written || is_gathered(portion));
        let results = tiles.results.iter().map(|&(portion, storage)| {
            let is_always_in_place = match portion {
                Portion::Whole { .. } => false,
                Portion::Members { rows, .. } => rows == 1 && tiles.members.is_multiple_of(tiles.size),
                Portion::Partial { .. } => true,
            };
            storage == Storage::New && !(is_always_in_place && tiles.bytes_in_tile(portion) >= FEWEST_BYTES_IN_PLACE)
        });
        let needs = operands.chain(results).zip(tiles.portions());
        let rooms = needs.map(|(is_needed, it)| is_needed.then(|| reserve(tiles.bytes_in_tile(it)))).collect();
        let positions = reserve(size_of::<[usize; Tiles::POSITIONS]>());
        Self { tiles, tensors, rooms, positions, bytes_for_a_worker: end }
    }

    /// # Safety
    /// As for [`run`]. Nothing else may use the worker's `memory`, or run this tile.
    unsafe fn run_one(&self, number: usize, memory: usize, slots: &mut [usize], turn: Turn, call: Call) -> Result<()> {
        let workers = turn.workers;
        let Tiles { members, size, ref operands, ref results, .. } = *self.tiles;
        let first = (number * size).min(members - size);
        let repeated = number * size - first;
        let start_of = |index: usize, portion: Portion| match portion {
            Portion::Whole { .. } => self.tensors[index],
            Portion::Members { bytes, .. } => self.tensors[index] + first * bytes,
            Portion::Partial { bytes } => self.tensors[index] + number * bytes,
        };
        // SAFETY: the worker's memory has room for them.
        unsafe {
            std::ptr::with_exposed_provenance_mut::<[usize; Tiles::POSITIONS]>(memory + self.positions)
                .write([first, repeated])
        };
        slots[slot::SCRATCH] = memory;
        let (positions, ports) = slots[slot::PORTS..].split_at_mut(Tiles::POSITIONS);
        positions.copy_from_slice(&[0, size_of::<usize>()].map(|offset| memory + self.positions + offset));

        for (index, &(portion, _)) in operands.iter().enumerate() {
            ports[index] = self.rooms[index].map_or(start_of(index, portion), |room| memory + room);
            for (in_tensor, in_tile, bytes) in self.runs(portion, 0).take_while(|_| self.rooms[index].is_some()) {
                // SAFETY: the run is within both.
                unsafe { copy(workers, start_of(index, portion) + in_tensor, ports[index] + in_tile, bytes) };
            }
        }
        let mut places = Vec::<usize>::with_capacity(results.len());
        for (index, &(portion, storage)) in (operands.len()..).zip(results) {
            let is_all_its_own = repeated == 0 && matches!(portion, Portion::Members { rows: 1, .. });
            let is_in_place = is_all_its_own && self.tiles.bytes_in_tile(portion) >= FEWEST_BYTES_IN_PLACE;
            ports[index] =
                self.rooms[index].filter(|_| !is_in_place).map_or(start_of(index, portion), |room| memory + room);
            places.push(match storage {
                Storage::New => ports[index],
                Storage::Argument(position @ ..Tiles::POSITIONS) => positions[position],
                Storage::Argument(position) => ports[position - Tiles::POSITIONS],
                Storage::EarlierResult(position) => places[position],
            });
        }

        call(slots, turn)?;

        for ((index, &(portion, _)), place) in (operands.len()..).zip(results).zip(places) {
            let is_needed =
                place != start_of(index, portion) && (number == 0 || !matches!(portion, Portion::Whole { .. }));
            for (in_tensor, in_tile, bytes) in self.runs(portion, repeated).take_while(|_| is_needed) {
                // SAFETY: the run is within both, and no other tile writes to it.
                unsafe { copy(workers, place + in_tile, start_of(index, portion) + in_tensor, bytes) };
            }
        }
        Ok(())
    }

    /// A portion's runs of bytes, less its first members: where each is in the tensor and in the tile, and its length.
    fn runs(&self, portion: Portion, skipped: usize) -> impl Iterator<Item = (usize, usize, usize)> {
        let (rows, row_in_tensor, row_in_tile, start) = match portion {
            Portion::Whole { bytes } | Portion::Partial { bytes } => (1, bytes, bytes, 0),
            Portion::Members { rows, bytes } => {
                (rows, self.tiles.members * bytes, self.tiles.size * bytes, skipped * bytes)
            }
        };
        (0..rows).map(move |row| (row * row_in_tensor + start, row * row_in_tile + start, row_in_tile - start))
    }
}
