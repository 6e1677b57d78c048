//! Each test breaks a sound graph or plan in one way.

use super::{verify_graph, verify_plan};
use crate::{
    analysis::Overlap,
    build::Builder,
    element::Element,
    graph::{BlockId, Graph, Node, Op, Type, Value},
    plan::{self, Home, Nest, Place, Plan, Step},
    scalar_op::{Direction, ScalarOp},
    target::Target,
};
use manifest::{
    Kind, Scalar,
    native::{Transfer, Work},
};

const SHAPE: [usize; 2] = [32, 64];

/// Of a matrix and an index.
fn function(write: impl FnOnce(&mut Builder, Value, Value) -> Vec<Value>) -> (Graph, BlockId) {
    let mut builder = Builder::default();
    let arguments = builder.begin(&[Type::new(Element::F32, &SHAPE), Type::new(Element::I32, &[])]);
    let yields = write(&mut builder, arguments[0], arguments[1]);
    let function = builder.end(yields);
    verify_graph(&builder, function).unwrap();
    (builder.graph, function)
}

fn node(graph: &mut Graph, is_wanted: impl Fn(&Op) -> bool) -> &mut Node {
    graph.nodes.iter_mut().find(|node| is_wanted(&node.op)).unwrap()
}

#[track_caller]
fn assert_graph_fault((mut graph, function): (Graph, BlockId), damage: impl FnOnce(&mut Graph), expected: &str) {
    damage(&mut graph);
    let fault = verify_graph(&graph, function).unwrap_err().to_string();
    assert!(fault.contains(expected), "{fault}");
}

#[track_caller]
fn assert_plan_fault((graph, function): (Graph, BlockId), damage: impl FnOnce(&Graph, &mut Plan), expected: &str) {
    let target = Target::new("x86_64", "generic", "").unwrap();
    let mut plan = plan::plan(&graph, function, &Default::default(), &target, Overlap::All);
    verify_plan(&graph, function, &plan).unwrap();
    damage(&graph, &mut plan);
    let fault = verify_plan(&graph, function, &plan).unwrap_err().to_string();
    assert!(fault.contains(expected), "{fault}");
}

fn nests(steps: &mut [Step]) -> Vec<&mut Nest> {
    steps.iter_mut().filter_map(|step| if let Step::Nest(nest) = step { Some(nest) } else { None }).collect()
}

/// Three stored values, each of which reads the one before at other indices.
fn transposes() -> (Graph, BlockId) {
    function(|builder, mut x, _| {
        for _ in 0..3 {
            let turned = builder.transpose(x, &[1, 0]);
            let grown = builder.apply(ScalarOp::Exponential, &[turned]);
            x = builder.barrier(grown);
        }
        vec![x]
    })
}

fn clamped_update() -> (Graph, BlockId) {
    function(|builder, x, at| {
        let (row, at) = (builder.slice(x, 0, 0..1), builder.apply_with(ScalarOp::Maximum, at, 0.0));
        let at = builder.apply_with(ScalarOp::Minimum, at, (31 * 64).into());
        vec![builder.overwrite(x, row, at), x]
    })
}

#[test]
fn an_operand_of_another_shape() {
    let damage = |graph: &mut Graph| node(graph, |op| matches!(op, Op::Elementwise(_))).operands[0] = Value(0);
    assert_graph_fault(transposes(), damage, "do not suit the op, in the exponential");
}

#[test]
fn a_use_before_its_definition() {
    assert_graph_fault(transposes(), |graph| graph.blocks[0].nodes.swap(0, 1), "not dominated");
}

#[test]
fn a_use_outside_the_branch_that_defines_it() {
    let program = function(|builder, x, at| {
        builder.begin_branch();
        let inner = builder.apply(ScalarOp::Negate, &[x]);
        let branch = builder.end_with_state(&[inner]);
        builder.case(at, vec![branch])
    });
    assert_graph_fault(program, |graph| graph.blocks[1].yields = graph.blocks[0].yields.clone(), "not dominated");
}

#[test]
fn a_view_past_the_end() {
    let damage = |graph: &mut Graph| {
        let Op::View(view) = &mut node(graph, |op| matches!(op, Op::View(_))).op else { unreachable!() };
        view.origin[1] = 1;
    };
    assert_graph_fault(transposes(), damage, "a view leaves its operand");
}

#[test]
fn an_offset_that_is_clamped_too_loosely() {
    let damage = |graph: &mut Graph| node(graph, |op| *op == Op::Scalar(31 * 64)).op = Op::Scalar(31 * 64 + 1);
    assert_graph_fault(clamped_update(), damage, "an offset may leave its array");
}

#[test]
fn live_buffers_with_the_same_bytes() {
    let damage = |_: &Graph, plan: &mut Plan| {
        let scratch = plan.layout.buffers.iter_mut().filter(|it| matches!(it.home, Home::Scratch { .. }));
        scratch.zip([0, 64]).for_each(|(buffer, offset)| buffer.home = Home::Scratch { offset });
    };
    assert_plan_fault(transposes(), damage, "live buffers overlap");
}

#[test]
fn a_buffer_that_is_too_short() {
    assert_plan_fault(transposes(), |_, plan| plan.layout.buffers[2].bytes -= 4, "a value leaves its buffer");
}

#[test]
fn a_transpose_in_place() {
    let damage = |_: &Graph, plan: &mut Plan| {
        let output = nests(&mut plan.body.steps)[1].outputs[0];
        plan.layout.places.insert(output, Place::start_of(2));
    };
    assert_plan_fault(transposes(), damage, "no longer is, in the exponential");
}

#[test]
fn an_update_without_its_copy() {
    let damage = |_: &Graph, plan: &mut Plan| plan.body.steps.retain(|step| !matches!(step, Step::Copy(_)));
    assert_plan_fault(clamped_update(), damage, "no longer is, in the update");
}

#[test]
fn an_argument_that_is_overwritten_in_secret() {
    let program = function(|builder, x, _| {
        let (zero, first) = (builder.number(Element::F32, 0.0), builder.scalar(Element::I32, 0));
        let row = builder.spread(zero, &[1, 64]);
        vec![builder.overwrite(x, row, first)]
    });
    assert_plan_fault(program, |_, plan| plan.layout.overwritten.clear(), "the runtime is not told");
}

#[test]
fn a_loop_that_overwrites_what_its_next_trip_reads() {
    let program = function(|builder, x, _| {
        let outer = builder.apply(ScalarOp::Exponential, &[x]);
        let (zero, outer) = (builder.number(Element::F32, 0.0), builder.barrier(outer));
        let total = builder.begin(&[Type::new(Element::F32, &[])])[0];
        let goes_on = builder.apply_with(ScalarOp::Compare(Direction::Lt), total, 9.0);
        builder.exit_unless(goes_on);
        let inner = builder.apply(ScalarOp::Add, &[outer, total]);
        let inner = builder.barrier(inner);
        let next = builder.reduce_by(ScalarOp::Add, inner, zero, &[0, 1]);
        let body = builder.end_with_state(&[next]);
        builder.repeat(&[zero], body)
    });
    let damage = |_: &Graph, plan: &mut Plan| {
        let in_the_loop = plan.layout.places.values_mut().filter(|place| **place == Place::start_of(3));
        in_the_loop.for_each(|place| *place = Place::start_of(2));
    };
    assert_plan_fault(program, damage, "no longer is");
}

#[test]
fn a_flatten_of_a_transpose_that_is_not_stored() {
    let program = function(|builder, x, _| {
        let turned = builder.transpose(x, &[1, 0]);
        let flat = builder.reshape(turned, &[32 * 64]);
        vec![builder.apply(ScalarOp::Negate, &[flat])]
    });
    let damage = |_: &Graph, plan: &mut Plan| nests(&mut plan.body.steps)[1].leaves[0].value = Value(0);
    assert_plan_fault(program, damage, "axes are joined that are not one in memory");
}

fn broadcast_and_negation() -> (Graph, BlockId) {
    function(|builder, x, root| {
        let (kind, scalar, counts, operand) = (Kind::Broadcast, Scalar::F32, [32 * 64; 2], String::new());
        let transfer =
            Transfer { kind, grouping: 0, reducer: None, scalar, counts, route: None, operand, is_conditional: false };
        let received = builder.call(Work::Exchange(transfer), &[x, root], &builder.types(&[x]));
        vec![builder.apply(ScalarOp::Negate, &received)]
    })
}

#[test]
fn a_result_that_is_read_before_its_wait() {
    assert_plan_fault(broadcast_and_negation(), |_, plan| plan.body.steps.swap(1, 2), "read before its wait");
}

#[test]
fn a_start_without_a_wait() {
    assert_plan_fault(
        broadcast_and_negation(),
        |_, plan| plan.body.steps.truncate(1),
        "ends with a collective in flight",
    );
}
