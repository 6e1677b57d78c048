//! The plan, on synthetic machines.

use super::*;

const ONE_NODE: &str = "0-15";
/// With their second hardware threads numbered last, as Linux does.
const TWO_SOCKETS: &str = "0-3,8-11 4-7,12-15";
const FOUR_NODES: &str = "0-3 4-7 8-11 12-15";

fn process(nodes: &str, allowed: &str) -> Resources {
    let nodes: Vec<_> = nodes.split(' ').map(|cores| numa::parse_list(cores).unwrap()).enumerate().collect();
    let areas = by_node(numa::parse_list(allowed).unwrap(), &nodes);
    Resources { kernel: "a".into(), areas, cpu_quotas: Vec::new(), most_cores: None, memory_limit: None }
}

fn placement(everyone: &[Resources], process: usize, each: usize) -> Placement {
    Placement::of(&Vec::from_iter(everyone), process, each)
}

/// For each rank of the job: its share, its cores and its node.
fn plan(everyone: &[Resources], each: usize) -> Vec<String> {
    let describe = |rank: usize| {
        let placement = placement(everyone, rank / each, each);
        let (Area { node, cores }, share) = (placement.area(rank % each), placement.cores_for_each(0..each));
        format!("{share} of {}{}", numa::format_list(cores), node.map_or(String::new(), |node| format!(" on {node}")))
    };
    (0..everyone.len() * each).map(describe).collect()
}

#[test]
fn one_node_is_left_alone() {
    assert_eq!(plan(&[process(ONE_NODE, "0-15")], 3), ["5 of 0-15"; 3]);
}

#[test]
fn threads_and_unbound_processes_get_nodes_in_blocks() {
    let (first, second) = ("4 of 0-3,8-11 on 0", "4 of 4-7,12-15 on 1");
    for processes in [1, 2, 4] {
        let everyone = Vec::from_iter((0..processes).map(|_| process(TWO_SOCKETS, "0-15")));
        assert_eq!(plan(&everyone, 4 / processes), [first, first, second, second]);
    }
    assert_eq!(plan(&[process(TWO_SOCKETS, "0-15")], 3), [first, first, second]);
}

#[test]
fn the_launchers_binding_is_kept() {
    let by_socket = ["0-3,8-11", "4-7,12-15", "0-3,8-11"].map(|allowed| process(TWO_SOCKETS, allowed));
    assert_eq!(plan(&by_socket, 1), ["4 of 0-3,8-11 on 0", "8 of 4-7,12-15 on 1", "4 of 0-3,8-11 on 0"]);
    let overlapping = ["0-3", "2-3", "4"].map(|allowed| process(ONE_NODE, allowed));
    assert_eq!(plan(&overlapping, 1), ["2 of 0-3", "1 of 2-3", "1 of 4"]);
}

#[test]
fn uneven_nodes_get_ranks_in_proportion() {
    let (first, second) = ("2 of 0-3,8-9 on 0", "2 of 4-5 on 1");
    assert_eq!(plan(&[process(TWO_SOCKETS, "0-5,8-9")], 4), [first, first, first, second]);
    assert_eq!(plan(&[process(TWO_SOCKETS, "0-4,8-11")], 2), ["4 of 0-3,8-11 on 0"; 2]);
}

#[test]
fn fewer_ranks_than_nodes_leave_no_core_idle() {
    assert_eq!(plan(&[process(FOUR_NODES, "0-15")], 1), ["16 of 0-15"]);
    assert_eq!(plan(&[process(FOUR_NODES, "0-15")], 2), ["8 of 0-7", "8 of 8-15"]);
    assert_eq!(plan(&[process(FOUR_NODES, "0-15")], 3), ["5 of 0-15"; 3]);
    assert_eq!(plan(&[process(FOUR_NODES, "3,7-15")], 2), ["5 of 3,7-15"; 2]);
}

#[test]
fn nodes_without_cores_and_cores_without_nodes() {
    assert_eq!(plan(&[process("0-1  2-3", "0-3")], 2), ["2 of 0-1 on 0", "2 of 2-3 on 2"]);
    assert_eq!(plan(&[process("0-1 2-3", "0-5")], 2), ["3 of 0-5"; 2]);
}

#[test]
fn a_program_on_some_ranks_has_their_nodes_to_itself() {
    let placement = placement(&[process(TWO_SOCKETS, "0-15")], 0, 4);
    let shares = [&[0][..], &[0, 2], &[0, 1]].map(|ranks| placement.cores_for_each(ranks.iter().copied()));
    assert_eq!(shares, [8, 8, 4]);
}

#[test]
fn another_machines_processes_do_not_count() {
    let on = |kernel: &str| Resources { kernel: kernel.into(), ..process("0-1 2-3", "0-3") };
    let (first, second) = ("2 of 0-1 on 0", "2 of 2-3 on 1");
    assert_eq!(plan(&["a", "b", "a", "b"].map(on), 1), [first, first, second, second]);
}

#[test]
fn a_quota_is_divided_only_among_those_that_are_under_it() {
    let under = |quotas: &[(u64, usize)]| Resources {
        cpu_quotas: quotas.iter().map(|(inode, cores)| Limit { group: (0, *inode), amount: 1000 * cores }).collect(),
        ..process(ONE_NODE, "0-15")
    };
    assert_eq!(plan(&[under(&[(1, 4)]), under(&[(2, 4)])], 1), ["4 of 0-15"; 2]);
    assert_eq!(plan(&[under(&[(1, 4)]), under(&[(1, 4)])], 1), ["2 of 0-15"; 2]);
    assert_eq!(plan(&[under(&[(1, 4), (3, 6)]), under(&[(2, 2), (3, 6)])], 1), ["3 of 0-15", "2 of 0-15"]);
    assert_eq!(plan(&[under(&[(1, 12)]), under(&[(2, 12)])], 1), ["8 of 0-15"; 2]);
    assert_eq!(plan(&[under(&[(1, 1)])], 2), ["0 of 0-15"; 2]);
}
