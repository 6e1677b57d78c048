//! Long runs that CI has no time for: many mixed collectives, and one that is very large.

use anyhow::{Result, ensure};
use clap::Parser;
use collectives::{BackendChoice, Channel, Operation, Pattern, Reducer, Scalar};
use iree_collectives_tests::{
    draw::draw_groups,
    on_every_rank::{on_every_rank, run_either_way},
    this_process::memory_kib,
};
use rand::{Rng, SeedableRng, rngs::StdRng};
use std::{thread, time::Duration};

#[derive(Parser)]
struct Options {
    #[arg(long)]
    backend: BackendChoice,
    #[arg(long)]
    ranks: usize,
    #[arg(long, default_value_t = 1_000_000)]
    collectives: u32,
    /// Run one all-reduce of 2^31 + 8 elements instead
    #[arg(long)]
    huge: bool,
    /// Memory may also take one step of this size
    #[arg(long, default_value_t = 0.0)]
    step_kib: f64,
}

const GROUPINGS: usize = 6;
const KINDS: u32 = 7;
const LARGEST_BITS: u32 = 15;
/// Memory may grow this much after the first fifth of the run, in which MPI fills its free lists.
const GROWTH_ALLOWED: f64 = 1.1;

fn main() {
    let options = Options::parse();
    on_every_rank(
        options.backend,
        options.ranks,
        |world, _| {
            if options.huge { huge(&world) } else { soak(&world, &options) }
        },
    );
}

fn huge(world: &Channel) -> Result<()> {
    const COUNT: usize = (1 << 31) + 8;
    // The period is prime, so an offset that is out by a power of two shows.
    let value = |rank: usize, offset: usize| ((offset % 251) * (rank + 1)) as u8;
    let (mut operand, mut result) = (world.pool().allocate(COUNT)?, world.pool().allocate(COUNT)?);
    operand.iter_mut().enumerate().for_each(|(offset, byte)| *byte = value(world.position(), offset));
    world.run(
        &Operation { pattern: Pattern::AllReduce(Reducer::Sum), scalar: Scalar::I8, count: COUNT },
        &operand,
        &mut result,
    )?;
    let period: Vec<u8> =
        (0..251).map(|offset| (0..world.size()).fold(0u8, |sum, rank| sum.wrapping_add(value(rank, offset)))).collect();
    ensure!(result.chunks(251).all(|chunk| period.starts_with(chunk)), "{} has a wrong sum", world.rank());
    if world.position() == 0 {
        println!("an all-reduce of {COUNT} elements is right on {} ranks", world.size());
    }
    Ok(())
}

fn resident_kib(backend: BackendChoice) -> Result<f64> {
    // On that backend none of it is ours, and Intel MPI is slow to touch all of its rings.
    let mpis_rings = if backend == BackendChoice::Mpi { memory_kib("RssShmem:")? } else { 0 };
    Ok((memory_kib("VmRSS:")? - mpis_rings) as f64)
}

fn soak(world: &Channel, &Options { backend, collectives, step_kib, .. }: &Options) -> Result<()> {
    let (rank, mut shared, mut own) =
        (world.position(), StdRng::seed_from_u64(7), StdRng::seed_from_u64(world.position() as u64));
    let mut channels = vec![(world.clone(), (0..world.size()).collect::<Vec<_>>())];
    for _ in 1..GROUPINGS {
        let members =
            draw_groups(&mut shared, world.size(), true).into_iter().find(|group| group.contains(&rank)).unwrap();
        let key = members.iter().position(|member| *member == rank).unwrap();
        channels.push((world.split(Some(members[0] as i32), key as i32)?, members));
    }
    // The largest of each kind come first, so that any later growth is a leak and not a new peak.
    (0..KINDS).try_for_each(|kind| check(world, &channels[0].1, 0, 1 << LARGEST_BITS, kind, 0))?;
    let mut early_kib = 0.0;
    for number in 0..collectives {
        let (channel, members) = &channels[shared.random_range(0..GROUPINGS)];
        // Mostly small, which is where ranks race, and now and then past the largest inline message.
        let bits = if shared.random_ratio(1, 200) { LARGEST_BITS } else { shared.random_range(0..10) };
        let (part, kind, peer) =
            (shared.random_range(0..=1usize << bits), shared.random_range(0..KINDS), shared.random_range(0..1000));
        match own.random_range(0..4000) {
            0 => thread::sleep(Duration::from_micros(own.random_range(0..3000))),
            1..400 => thread::yield_now(),
            _ => {}
        }
        check(channel, members, number, part, kind, peer % members.len())?;
        if number == collectives / 5 {
            early_kib = resident_kib(backend)?;
        }
    }
    let late_kib = resident_kib(backend)?;
    ensure!(late_kib <= early_kib * GROWTH_ALLOWED + step_kib, "memory grew from {early_kib} to {late_kib} KiB");
    if rank == 0 {
        println!(
            "{collectives} collectives are right on {} ranks; memory went from {early_kib} to {late_kib} KiB",
            world.size()
        );
    }
    Ok(())
}

/// Runs one collective in which members give each other `part` elements, and checks every one.
fn check(channel: &Channel, members: &[usize], number: u32, part: usize, kind: u32, peer: usize) -> Result<()> {
    let (me, size, reducer) = (channel.position(), channel.size(), Reducer::Sum);
    let value =
        |member: usize, offset: usize| (number ^ offset as u32).wrapping_mul(2 * members[member] as u32 + 0x9e37_79b1);
    let sum = |offset| (0..size).fold(0u32, |sum, member| sum.wrapping_add(value(member, offset)));
    let source = (me + size - peer) % size;
    let (pattern, sent, received, expected): (_, _, _, &dyn Fn(usize) -> u32) = match kind {
        0 => (Pattern::AllGather, part, part * size, &|offset| value(offset / part, offset % part)),
        1 => (Pattern::AllReduce(reducer), part, part, &sum),
        2 => (Pattern::AllToAll, part * size, part * size, &|offset| value(offset / part, me * part + offset % part)),
        3 => (Pattern::Broadcast { root: peer }, part, part, &|offset| value(peer, offset)),
        4 => (Pattern::Reduce { root: peer, reducer }, part, part, &|offset| if me == peer { sum(offset) } else { 0 }),
        5 => (Pattern::ReduceScatter(reducer), part * size, part, &|offset| sum(me * part + offset)),
        _ => (Pattern::SendRecv { target: Some((me + peer) % size), source: Some(source) }, part, part, &|offset| {
            value(source, offset)
        }),
    };
    let (mut operand, mut result) = (channel.pool().allocate(4 * sent)?, channel.pool().allocate(4 * received)?);
    operand
        .chunks_mut(4)
        .enumerate()
        .for_each(|(offset, bytes)| bytes.copy_from_slice(&value(me, offset).to_ne_bytes()));
    result.fill(0);
    let (operation, is_started) =
        (Operation { pattern, scalar: Scalar::U32, count: received }, value(me, 0) >> 29 == 0);
    run_either_way(channel, is_started, &operation, &operand, &mut result)?;
    let is_right = result.chunks(4).enumerate().all(|(offset, bytes)| bytes == expected(offset).to_ne_bytes());
    ensure!(
        is_right,
        "collective {number}, {pattern:?} of {received} among {members:?}, is wrong on {}",
        channel.rank()
    );
    Ok(())
}
