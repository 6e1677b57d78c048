//! Draws collectives at random, compiles and runs them, and compares with the reference.
//!
//! `DRAWS` and `FIRST_SEED` in the environment choose a longer or another run.

use iree_collectives_tests::{
    draw::{Draw, draw_grid},
    program::module_with,
    sandbox::{Pipeline, Sandbox},
};
use rand::{SeedableRng, rngs::StdRng};

/// Several draws share a module, which saves start-up time and lets them interfere.
const DRAWS_PER_MODULE: usize = 5;
const RANK_COUNTS: [usize; 7] = [1, 2, 3, 5, 8, 4, 6];

#[test]
fn random_collectives_match_the_reference() {
    let setting = |name, default: usize| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let seeds = (setting("FIRST_SEED", 0)..).take(setting("DRAWS", 70).div_ceil(DRAWS_PER_MODULE));
    let failed: Vec<usize> = seeds.filter(|seed| std::panic::catch_unwind(|| check_module(*seed)).is_err()).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

/// A rank left out of a reduce with a custom region, and a group of one whose fold takes no step.
#[test]
fn seeds_that_once_failed() {
    [46, 128].into_iter().for_each(check_module);
}

fn check_module(seed: usize) {
    let (mut random, ranks) = (StdRng::seed_from_u64(seed as u64), RANK_COUNTS[seed % RANK_COUNTS.len()]);
    let grid = draw_grid(&mut random, ranks);
    let draws: Vec<Draw> = (0..DRAWS_PER_MODULE).map(|_| Draw::new(&mut random, grid)).collect();

    let (operands, results): (Vec<_>, Vec<_>) =
        draws.iter().map(|draw| (draw.operand_type(), draw.result_type())).unzip();
    let ops: Vec<String> = draws.iter().enumerate().map(|(index, draw)| draw.to_stablehlo(index)).collect();
    let names: Vec<String> = (0..draws.len()).map(|index| format!("%result{index}")).collect();
    let program = module_with(
        &format!(
            "mhlo.num_replicas = {} : i32, mhlo.num_partitions = {} : i32",
            grid.num_replicas, grid.num_partitions
        ),
        &operands.iter().map(String::as_str).collect::<Vec<_>>(),
        &results.iter().map(String::as_str).collect::<Vec<_>>(),
        &format!("{}\nreturn {} : {}", ops.join("\n"), names.join(", "), results.join(", ")),
    );

    let can_be_native = draws.iter().all(|draw| draw.can_be_native(ranks));
    let sandbox = Sandbox::on(if can_be_native { Pipeline::chosen() } else { Pipeline::Fallback });
    let flags = format!("--iree-opt-level=O{}", seed % 4);
    let compiled = sandbox.try_compile(&program, &flags);
    assert!(compiled.status.success(), "seed {seed}, {flags}: {:.1500}\n{program}", compiled.stderr);
    sandbox.save_shards(ranks, |rank| draws.iter().map(|draw| draw.operand(rank)).collect());
    let drivers = if seed.is_multiple_of(2) { ["local-sync", "local-task"] } else { ["local-task", "local-sync"] };
    for (processes, backend, driver) in [(0, "shm", drivers[0]), (ranks, "mpi", drivers[1])] {
        let outcome = sandbox.run_shards(processes, &format!("--backend={backend} --driver={driver} --workers 3"));
        assert!(outcome.status.success(), "seed {seed}, {backend}, {driver}: {}\n{program}", outcome.stderr);
        for rank in 0..ranks {
            let found = sandbox.load(&format!("out{rank}.npy"));
            assert_eq!(found.len(), draws.len());
            for ((draw, op), found) in draws.iter().zip(&ops).zip(found) {
                assert_eq!(
                    found,
                    draw.result(rank),
                    "seed {seed}, {flags}, {backend}, {driver}, rank {rank}: {op}\n{program}"
                );
            }
        }
    }
}
