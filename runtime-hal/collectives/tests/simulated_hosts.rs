//! The algorithms between hosts and in wide groups, on simulated hosts, which need no privilege.

use iree_collectives_core::{
    BackendChoice, Channel, InFlight, JobOptions, Operation, Pattern, Reducer, Result, Scalar,
};
use iree_collectives_tests::{
    on_every_rank::{on_simulated_hosts, run_either_way},
    suite::{Size, Suite, ops},
};
use rand::{Rng, SeedableRng, rngs::StdRng, seq::SliceRandom};
use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread,
    time::Duration,
};

fn options() -> JobOptions {
    JobOptions::default().timeout(Some(Duration::from_secs(60)))
}

/// Each process's host. The hosts have `fewest` processes or up to two more, and not all as many.
fn uneven(hosts: usize, fewest: usize) -> Vec<usize> {
    let mut layout: Vec<usize> = (0..hosts).flat_map(|host| vec![host; fewest + (host + hosts) % 3]).collect();
    if hosts.is_multiple_of(2) {
        layout.shuffle(&mut StdRng::seed_from_u64(hosts as u64));
    }
    layout
}

/// Runs each op, on the types that `scalars` gives for its index, at the sizes that `size` draws.
fn conforms<S: IntoIterator<Item = Scalar>>(
    (layout, ranks_per_process, backend): (&[usize], usize, BackendChoice),
    scalars: impl Fn(usize) -> S + Sync,
    size: impl Fn(&mut StdRng) -> Size + Sync,
) {
    let outcome = on_simulated_hosts(layout, ranks_per_process, options().backend(backend), |world, hosts| {
        let random = &mut StdRng::seed_from_u64(hosts.len() as u64);
        let hosts = if backend == BackendChoice::Mpi { &[] } else { hosts };
        let suite = Suite { world: &world, hosts, is_exact: true, period: 31 };
        for (index, op) in ops().into_iter().enumerate() {
            for scalar in scalars(index) {
                let size = size(random);
                suite.check(random, op, scalar, size)?;
            }
        }
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("on hosts {layout:?}: {error}"));
}

/// `count` types, and others for the next op or the next `turn`.
fn in_turn(count: usize, turn: usize) -> impl Fn(usize) -> Vec<Scalar> {
    move |op| (0..count).map(|index| Scalar::ALL[(op * 5 + turn * count + index) % Scalar::ALL.len()]).collect()
}

/// Each power of two is as likely as the next, so every route is taken.
fn up_to(bytes: usize) -> impl Fn(&mut StdRng) -> Size {
    move |random| {
        let bytes = 2f64.powf(random.random_range(0.0..(bytes as f64).log2())) as usize;
        if random.random_bool(0.3) { Size::Part(bytes / 64) } else { Size::Whole(bytes * 8) }
    }
}

#[test]
fn two_to_seventeen_uneven_hosts_conform() {
    for hosts in 2..=17 {
        conforms((&uneven(hosts, 1 + hosts / 3 % 2), 1, BackendChoice::Auto), in_turn(3, hosts), up_to(64 << 10));
    }
}

#[test]
fn tensors_of_many_steps_conform_in_every_type() {
    let sums = |op| if (4..7).contains(&op) { Scalar::ALL.to_vec() } else { in_turn(1, 0)(op) };
    conforms((&[0, 1, 2, 0, 1, 2, 1], 1, BackendChoice::Auto), sums, |_| Size::Whole(9_000_011));
    for (turn, layout) in [uneven(2, 1), uneven(5, 1), vec![0, 1, 2], uneven(17, 1)].iter().enumerate() {
        let scalars = |op| in_turn(usize::from(op < 7), turn)(op);
        conforms((layout, 1, BackendChoice::Auto), scalars, |_| Size::Whole(4_500_007));
    }
}

#[test]
fn hosts_of_one_rank_conform() {
    for hosts in [2, 3, 4, 7, 19] {
        conforms((&Vec::from_iter(0..hosts), 1, BackendChoice::Auto), in_turn(4, hosts), up_to(64 << 10));
    }
}

#[test]
fn wide_groups_conform() {
    conforms((&[0], 37, BackendChoice::Auto), in_turn(4, 0), up_to(32 << 10));
    conforms((&[0, 1, 0], 18, BackendChoice::Auto), in_turn(2, 0), up_to(32 << 10));
    // A tree of three levels, and the smaller mailboxes.
    conforms((&[0], 280, BackendChoice::Auto), |op| in_turn(usize::from(op < 7), 0)(op), |_| Size::Whole(2240));
}

/// The simulation refuses a tag that some MPI might.
#[test]
fn many_ranks_in_a_process_need_no_more_tags_than_every_mpi_has() {
    let scalars = |op| in_turn(usize::from(op < 5), 0)(op);
    conforms((&[0, 1], 200, BackendChoice::Mpi), scalars, |_| Size::Whole(3200));
}

#[test]
fn a_barrier_waits_for_the_last_rank() {
    for (hosts, ranks_on_each) in [(2, 1), (3, 1), (3, 2), (5, 1), (1, 18)] {
        let arrivals = AtomicUsize::new(0);
        let outcome = on_simulated_hosts(&Vec::from_iter(0..hosts), ranks_on_each, options(), |world, _| {
            for last in 0..world.size() {
                thread::sleep(Duration::from_millis(if world.position() == last { 20 } else { 0 }));
                arrivals.fetch_add(1, SeqCst);
                world.barrier()?;
                assert!(
                    arrivals.load(SeqCst) >= (last + 1) * world.size(),
                    "rank {last} of {hosts} hosts was left behind"
                );
            }
            Ok(())
        });
        outcome.unwrap();
    }
}

const SUM: Pattern = Pattern::AllReduce(Reducer::Sum);

/// Every other rank has it in flight.
fn run(world: &Channel, pattern: Pattern, count: usize) -> Result<()> {
    let operand = vec![0; 4 * count * if matches!(pattern, Pattern::ReduceScatter(_)) { world.size() } else { 1 }];
    let (operation, is_started) = (Operation { pattern, scalar: Scalar::F32, count }, world.position() % 2 == 1);
    run_either_way(world, is_started, &operation, &operand, &mut vec![0; 4 * count])
}

/// The message of a job in which `work` must fail.
fn failure(
    (layout, ranks_per_process): (&[usize], usize),
    timeout: Option<Duration>,
    work: impl Fn(&Channel) -> Result<()> + Sync,
) -> String {
    let outcome = on_simulated_hosts(layout, ranks_per_process, options().timeout(timeout), |world, _| {
        work(&world)?;
        world.finish_invocation();
        Ok(())
    });
    outcome.expect_err("the job fails").to_string()
}

fn assert_says(message: &str, phrases: &[&str]) {
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "not all of {phrases:?} are in: {message}");
}

#[test]
fn calls_that_take_different_routes_are_a_mismatch() {
    let (broadcast, reduce) = (Pattern::Broadcast { root: 0 }, Pattern::Reduce { root: 3, reducer: Reducer::Sum });
    let calls = [
        (SUM, 4),
        (SUM, 600_000),
        (Pattern::AllToAll, 240),
        (broadcast, 600_000),
        (reduce, 600_000),
        (broadcast, 4),
        (Pattern::AllGather, 240_000),
        (Pattern::ReduceScatter(Reducer::Sum), 40),
    ];
    let settings: [(&[usize], usize); 2] = [(&[0, 1, 2, 3, 4, 5], 2), (&[0, 1], 20)];
    thread::scope(|scope| {
        for (index, usual) in calls.into_iter().enumerate() {
            let (odd, setting) = (calls[(index + 1) % calls.len()], settings[index / 3 % 2]);
            for is_whole_host in [false, true] {
                scope.spawn(move || {
                    let message = failure(setting, None, |world| {
                        let is_on_second = world.position() / setting.1 == 1;
                        let is_odd = is_on_second && (is_whole_host || world.position() + 1 == 2 * setting.1);
                        let (pattern, count) = if is_odd { odd } else { usual };
                        run(world, pattern, count)
                    });
                    let [usual, odd] = [usual, odd].map(|(pattern, _)| format!("called {}", pattern.kind()));
                    assert_says(&message, &["mismatched collectives", &usual, &odd]);
                });
            }
        }
    });
}

const THREE_WIDE_HOSTS: (&[usize], usize) = (&[0, 1, 2], 20);

#[test]
fn a_rank_that_returns_early_is_named_among_many() {
    for count in [4, 100_000] {
        let message =
            failure(
                THREE_WIDE_HOSTS,
                None,
                |world| if world.position() == 58 { Ok(()) } else { run(world, SUM, count) },
            );
        assert_says(&message, &["rank 58 returned while", "for rank 58 in all_reduce"]);
    }
}

#[test]
fn a_rank_that_stalls_is_named_among_many() {
    let message = failure(THREE_WIDE_HOSTS, Some(Duration::from_secs(3)), |world| {
        while world.position() == 39 && world.job().failure().is_none() {
            thread::sleep(Duration::from_millis(10));
        }
        run(world, Pattern::AllToAll, 60_000)
    });
    assert_says(&message, &["timed out after 3 s waiting for rank 39\n", "for rank 39 in all_to_all"]);
}

#[test]
fn a_deadlock_between_hosts_is_found_among_many() {
    let message = failure(THREE_WIDE_HOSTS, None, |world| {
        let next = match world.position() {
            rank @ (5 | 25 | 45) => Some((rank + 20) % 60),
            _ => None,
        };
        run(world, next.map_or(SUM, |next| Pattern::SendRecv { target: None, source: Some(next) }), 4)
    });
    assert_says(
        &message,
        &["deadlock", "rank 5 waits for rank 25", "rank 25 waits for rank 45", "45 waits for rank 5"],
    );
}

#[test]
fn collectives_in_flight_keep_their_order_among_blocking_ones() {
    let outcome = on_simulated_hosts(&[0, 1, 1, 2], 1, options(), |world, _| {
        let counts = [300_000, 1, 70_000, 5, 0, 20_000];
        let operands = counts.map(|count| vec![(count % 50 + world.position()) as u8; count]);
        let (mut results, mut in_flight) = (counts.map(|count| vec![0; count]), Vec::new());
        for (number, (operand, result)) in operands.iter().zip(&mut results).enumerate() {
            let operation = Operation { pattern: SUM, scalar: Scalar::U8, count: operand.len() };
            if number == world.position() + 1 {
                world.run(&operation, operand, result)?;
            } else {
                // SAFETY: nothing touches the buffers until all have been waited for.
                in_flight.push(unsafe { world.start(&operation, operand, result)? });
            }
        }
        in_flight.into_iter().rev().try_for_each(InFlight::wait)?;
        assert_eq!(results, counts.map(|count| vec![(count % 50 * 4 + 6) as u8; count]));
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_rank_that_computes_beside_a_collective_is_not_waiting() {
    let outcome = on_simulated_hosts(&[0, 1], 1, options().timeout(Some(Duration::from_secs(1))), |world, _| {
        let (operation, mut sum) = (Operation { pattern: SUM, scalar: Scalar::U8, count: 1 }, [0]);
        // SAFETY: nothing touches the buffers until the wait.
        let early = (world.position() == 0).then(|| unsafe { world.start(&operation, &[3], &mut sum) }).transpose()?;
        thread::sleep(Duration::from_secs(3));
        early.map_or_else(|| world.run(&operation, &[4], &mut sum), InFlight::wait)?;
        assert_eq!(sum, [7]);
        Ok(())
    });
    outcome.unwrap();
}
